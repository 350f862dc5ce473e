"""An agent that sends nonsense, never stops sending, or is of another release."""

from contextlib import aclosing
from itertools import chain, count, islice, repeat

import pytest

from tests.support.aftermath import check_aftermath, check_intact
from tests.support.faults import Meddler
from tests.support.traces import make_trace
from xbaton._clock import SteadyClock
from xbaton._engine.links.connecting import link_to_agent
from xbaton._engine.links.link import ConnectionSettings, LinkContext
from xbaton_core.address import Address
from xbaton_core.rpc.agent_protocol import pack_chunks
from xbaton_core.status import CaptureError
from xbaton_protos.agent_pb2 import Chunk

REPORTS = ("Arm", "Watch")
MOST = 2**63 - 1


def setting(**fields):
    def change(replies):
        for reply in replies:
            for name, value in fields.items():
                setattr(reply, name, value)
            yield reply

    return change


def setting_in_sources(**fields):
    def change(replies):
        for reply in replies:
            list(setting(**fields)(reply.sources))
            yield reply

    return change


def noise_for_each(replies):
    return (b"\xff" * 99 for _ in replies)


def sending(content):
    return lambda _: pack_chunks([content], 0, len(content))


def never_finishing(add):
    """No one report is over the limit of 4,096, but the first two together are."""
    numbers, sizes = count(1), chain([10], repeat(4090))

    def change(replies):
        for report in replies:
            report.finished, report.revision = False, 10**6 + next(numbers)
            for _ in range(next(sizes)):
                add(report, str(next(numbers)))
            yield report

    return change


def endless_chunks(_):
    return pack_chunks(repeat(bytes(300)), 0, 1000)


def with_a_flipped_bit(chunks):
    for chunk in chunks:
        chunk.data = chunk.data[:-1] + bytes(byte ^ 1 for byte in chunk.data[-1:])
        yield chunk


# The methods whose replies change, how, and what the host's error then says.
NONSENSE = {
    "noise for a greeting": (["Prepare"], lambda _: [b"\xff" * 99], "makes no sense"),
    "noise for the time": (["ReadClock"], noise_for_each, "does not tell the time"),
    "noise for a report": (REPORTS, lambda _: [b"\xff" * 99], "makes no sense"),
    "noise for a chunk": (["Fetch"], lambda _: [b"\xff" * 99], "keeps arriving damaged"),
    "noise for a trace": (["Fetch"], sending(b"\xff" * 99), "trace is unusable"),
    "another day's trace": (["Fetch"], sending(make_trace().SerializeToString()), "time axis"),
    "a wrong checksum": (["Fetch"], with_a_flipped_bit, "keeps arriving damaged"),
    "the end of time": (["ReadClock"], setting(now_ns=MOST), "its clock reads"),
    "a vast size": (REPORTS, setting_in_sources(size_bytes=MOST), "larger than"),
    "endless chunks": (["Fetch"], endless_chunks, "keeps arriving damaged"),
    "endless signs of life": (["Fetch"], lambda _: repeat(Chunk()), "keeps arriving damaged"),
    "endless sources": (
        REPORTS,
        never_finishing(lambda report, key: report.sources.add(key=key)),
        "ever more sources",
    ),
    "endless warnings": (
        REPORTS,
        never_finishing(lambda report, text: report.warnings.append(text)),
        "warnings",
    ),
}


@pytest.fixture
def limited(cluster):
    """So that a coordinator that would wait for ever fails the test instead."""
    (cluster.folder / "o.yaml").write_text("max_session_duration_ms: 2m")
    return "--options", "o.yaml", "--host-timeout", "1m"


def test_nonsense_fails_only_the_host_that_sent_it(cluster, healthy, fake, limited):
    agents = [cluster.agent(name=f"w{n}") for n in range(len(NONSENSE))]
    ways = [
        fake(Meddler, agent=agent, methods=methods, change=change)
        for agent, (methods, change, _) in zip(agents, NONSENSE.values(), strict=True)
    ]
    result = cluster.capture(healthy, *ways, *limited)
    wrong = {
        case: (host["status"], host["errors"][:1])
        for host, (case, (*_, cause)) in zip(result.hosts[1:], NONSENSE.items(), strict=True)
        if host["status"] != "failed" or cause not in host["errors"][0]
    }
    assert not wrong, str(wrong)
    check_aftermath(cluster, result, healthy, *agents)


@pytest.mark.parametrize("answers", [0, 1])
async def test_an_agent_that_hangs_up_on_a_probe_has_stopped_answering(cluster, fake, answers):
    """Our next write races with the end of the call, and any winner must give the same error."""
    agent = cluster.agent()
    way = fake(
        Meddler, agent=agent, methods=["ReadClock"], change=lambda all_: islice(all_, answers)
    )
    shared = LinkContext("session", ConnectionSettings(), SteadyClock(), hosts=1)
    async with aclosing(link_to_agent(Address.parse(way.address), shared)) as link:
        for _ in range(100):
            with pytest.raises(CaptureError, match=r"stopped answering \(connection closed\)"):
                await link.identify()


def test_a_trace_that_cannot_be_merged_does_not_keep_the_rest_from_it(cluster, healthy, fake):
    first = cluster.capture(healthy, cluster.agent(fake(), name="broken"), "--no-merge")
    first.files[1].write_bytes(b"\xff" * first.sources[1]["size_bytes"])
    result = cluster.gather("--merge")
    assert result.manifest["state"] == "partial"
    assert "broken: left out" in result.manifest["errors"][0]
    check_intact(result, result.hosts[0])
    check_aftermath(cluster, None, healthy)


def test_no_name_leads_out_of_the_folder_or_into_the_terminal(cluster, healthy, fake):
    names = ["../../x", "/x", "..", "healthy", "\x1b[2J" + "x" * 10**6]
    agents = [cluster.agent() for _ in names]
    ways = [
        fake(Meddler, agent=agent, methods=["Prepare"], change=setting(name=name))
        for agent, name in zip(agents, names, strict=True)
    ]
    ways[0] = fake(
        Meddler, agent=ways[0], methods=REPORTS, change=setting_in_sources(suffix="/../../../y")
    )
    result = cluster.capture(healthy, *ways)
    assert result.manifest["state"] == "complete"
    assert {path.parent for path in cluster.folder.rglob("*.xplane.pb")} == {
        result.files[0].parent,
        result.merged.parent,
    }
    assert all(host["name"].isprintable() and len(host["name"]) < 300 for host in result.hosts)
    check_aftermath(cluster, result, healthy)


def test_a_report_that_skips_the_end_of_the_window_is_still_gathered(
    cluster, healthy, fake, limited
):
    way = fake(Meddler, agent=cluster.agent(), methods=REPORTS, change=setting(window_closed=False))
    result = cluster.capture(healthy, way, *limited)
    assert result.statuses == ["ok", "ok"]
    check_aftermath(cluster, result, healthy)


def test_of_two_releases_the_older_is_named_unless_they_share_a_protocol(cluster, healthy, fake):
    def speaking(oldest, newest):
        change = setting(oldest_protocol=oldest, protocol=newest)
        return fake(Meddler, agent=cluster.agent(), methods=["Prepare"], change=change)

    older, newer, both = speaking(0, 0), speaking(2, 3), speaking(1, 2)
    result = cluster.capture(healthy, older, newer, both)
    assert result.statuses == ["ok", "failed", "failed", "ok"]
    assert "upgrade the agent" in result.hosts[1]["errors"][0]
    assert "upgrade this coordinator" in result.hosts[2]["errors"][0]
    check_aftermath(cluster, result, healthy, both)
