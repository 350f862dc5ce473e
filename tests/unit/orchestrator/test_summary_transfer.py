"""Summaries on their way from an agent to the analysis, and the choice of traces that follows."""

import asyncio
import random
from dataclasses import replace

import pytest

from xbaton._engine.links.summaries import SummaryDownload
from xbaton._model.manifest import HostRecord, Manifest, SourceRecord
from xbaton._session.events import Contents, ReadyTrace, Summarise
from xbaton._storage.summary_file import SummaryFile
from xbaton._traces.suspects import suspects_of
from xbaton_agent._serving.summarising import replies
from xbaton_core.problems import relayed
from xbaton_core.rpc.agent_protocol import CHUNK_BYTES
from xbaton_core.status import CaptureError
from xbaton_protos.agent_pb2 import SummariseReply, SummaryPart, TraceContents
from xbaton_xspace._analysis.report import Finding, Report, SourceReport


def download_of(keys, file):
    async def save(summaries):
        file.append(summaries)

    traces = tuple(ReadyTrace(key, f"w0-{key}", 0) for key in keys)
    return SummaryDownload(Summarise("w0:1", traces, 0, 0, 0, len(keys)), save)


def deliver(download, *sent):
    async def add_all():
        for reply in sent:
            await download.add(reply)

    asyncio.run(add_all())


@pytest.mark.parametrize("seed", range(8))
def test_summaries_of_any_size_arrive_whole_wherever_the_connection_breaks(seed, tmp_path):
    chance, contents = random.Random(seed), TraceContents(planes=2)
    sizes = [1, 9000, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES]
    data = {key: chance.randbytes(chance.choice(sizes)) for key in "abcd"}
    download = download_of([*data, "e"], file := SummaryFile(tmp_path))

    def answer():
        keys = [each.key for each in download.request("s", 1000).sources]
        parts = [SummaryPart(source=it, data=data[it], contents=contents) for it in keys[:-1]]
        return list(replies([*parts, SummaryPart(source="e", failure="it is damaged")]))

    first = answer()
    assert max(reply.ByteSize() for reply in first) < CHUNK_BYTES + 1000
    deliver(download, *first[: chance.randrange(len(first))])
    deliver(download, SummariseReply(), *answer())
    assert dict(file) == {f"w0-{key}": summary for key, summary in data.items()}
    assert download.results == dict.fromkeys(data, Contents(2, 0)) | {"e": relayed("it is damaged")}


@pytest.mark.parametrize(
    "sent",
    [
        [None],
        [SummariseReply(parts=[SummaryPart(source="other", data=b"x")])],
        [SummariseReply(parts=[SummaryPart(source="a")])],
        [SummariseReply(parts=[SummaryPart(source="a", data=bytes(CHUNK_BYTES))])] * 65,
    ],
    ids=["the stream ends early", "another source", "an empty part", "no end"],
)
def test_an_agent_that_sends_nonsense_is_refused(sent, tmp_path):
    with pytest.raises(CaptureError, match="too large, incomplete or not asked for"):
        deliver(download_of(["a"], SummaryFile(tmp_path)), *sent)


def test_a_write_that_broke_off_spoils_no_other_summary(tmp_path):
    (file := SummaryFile(tmp_path)).append({"a": b"first"})
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes() + path.read_bytes()[:-1])
    assert list(file) == [("a", b"first")]
    file.append({"b": b"second"})
    assert list(file) == [("a", b"first"), ("b", b"second")]


def suspects(*blamed):
    """Of 100 ranks in two stages, with four to a host. Lower ranks are more typical."""
    sources, hosts = [], [HostRecord(address=f"h{n}", name=f"h{n}") for n in range(25)]
    for rank in range(100):
        host, excess_ms = hosts[rank // 4], rank * (-1) ** rank
        host.sources += (SourceRecord(name=f"r{rank}{end}") for end in ("", "-history"))
        facts = {"host": host.name, "stage": rank // 50, "step_count": 5, "excess_ms": excess_ms}
        sources.append(replace(SourceReport.without_steps(f"r{rank}", rank), **facts))
    findings = [Finding("slow_rank", [f"r{n}" for n in each], 1, [], [], "", "") for each in blamed]
    report = Report("unknown", "", [], [], None, None, sources, [], findings=findings)
    names = suspects_of(report, Manifest(id="s", hosts=hosts))
    assert names[1::2] == [f"{name}-history" for name in names[::2]]
    return [int(name[1:]) for name in names[::2]]


def test_peers_are_typical_ranks_of_the_suspects_stage_on_other_hosts():
    assert suspects([53]) == [50, 51, 53, 56]


def test_a_finding_that_names_many_brings_some_and_no_blamed_rank_passes_for_a_peer():
    chosen = suspects(range(50), [99])
    assert (chosen[:16], chosen[19:]) == ([*range(16)], [99])
    assert min(chosen[16:]) >= 50


def test_without_a_finding_a_few_typical_ranks_are_brought():
    assert suspects() == [0, 1, 2]
