"""--fetch with real agents, whose children make the summaries. See also tests/sim."""

import json

import pytest

from tests.support.cli import invoke
from tests.support.failpoints import doing_at
from tests.support.processes import group_of, skewed
from tests.support.traces import load
from tests.support.verdicts import Pace, paced_hosts, report_of

PACES_MS = 10, 10, 14, 10, 10


def analysis_of(path):
    return json.loads(invoke("analyze", path, "--json").stdout)


def test_suspects_brings_the_slow_rank_and_three_peers_and_gather_the_rest(cluster, fake):
    agent = cluster.agent(*paced_hosts(fake, *map(Pace, PACES_MS)))
    done = invoke(
        "capture", agent.address, "--duration=400ms", "--fetch=suspects", cwd=cluster.folder
    )
    cluster.out = cluster.folder / "xbaton-traces"
    early = analysis_of(cluster.out)
    (slow,) = early["findings"][0]["sources"]
    assert (done.returncode, len(early["sources"])) == (0, 5), done.stderr
    assert "Agents keep 1 more source" in done.stdout
    assert slow in done.stdout.partition("View it")[2]
    (merged,) = cluster.out.glob("plugins/profile/*/merged.xplane.pb")
    partial = analysis_of(merged)
    assert slow in [each["name"] for each in partial["sources"]]
    assert len(partial["sources"]) == 4
    assert any("what agents still hold (1 source)" in note for note in partial["notes"])

    result = cluster.gather()
    assert (result.status, len(result.files)) == (0, 5)
    assert not any("still hold" in text for text in load(merged).warnings)
    assert analysis_of(cluster.out) == early


@pytest.mark.heavy
def test_the_report_from_summaries_equals_that_from_the_traces_of_real_jobs(
    cluster, jobs, skewclock
):
    agents = [
        cluster.agent(jobs[0], name="w0"),
        cluster.agent(*jobs[1:], name="w1", env=skewed(skewclock, 2_500_000_000)),
    ]
    result = cluster.capture(*agents, "--fetch", "none")
    assert (result.status, result.manifest["merged"]) == (0, [])
    assert not list(cluster.out.rglob("*.xplane.pb"))
    early = analysis_of(cluster.out)
    assert all(source["events"] for source in early["sources"])
    assert len(cluster.gather().files) == 3
    (cluster.out / result.manifest["report_file"]).unlink()
    assert analysis_of(cluster.out) == early


def test_a_trace_whose_summary_fails_is_fetched_with_a_warning(cluster, fake):
    env = doing_at(cluster.folder, "agent.summarise", "raise OSError('no memory')")
    result = cluster.capture(cluster.agent(fake(), env=env), "--fetch", "none")
    assert (result.status, len(result.files)) == (0, 1)
    assert "its agent gave no summary (no memory)" in "".join(result.hosts[0]["warnings"])


def test_traces_that_were_left_make_room_for_a_later_capture(cluster, fake):
    agent = cluster.agent(fake(events=3500), flags=["--quota", "100kB"])
    first = cluster.capture(agent, "--fetch", "none")
    assert 50_000 < first.sources[0]["size_bytes"] < 100_000
    assert cluster.capture(agent).status == 0
    gathered = invoke("gather", cluster.out / "plugins/profile" / first.manifest["id"])
    assert "holds nothing from this session" in " ".join(
        gathered.stdout.split() + gathered.stderr.split()
    )


def test_a_download_holds_the_daemons_report_on_every_source(cluster, fake):
    agent = cluster.agent(*paced_hosts(fake, Pace(10), Pace(14)))
    daemon = cluster.daemon(group_of(agent))
    words = "--coordinator", daemon.url, "--group", "train", "--out", cluster.out, "--json"
    manifest = json.loads(invoke("capture", "--duration=400ms", "--fetch=none", *words).stdout)
    assert manifest["summary"]["kind"] == "slow_rank"
    report = report_of(daemon, manifest["id"]).json
    assert analysis_of(cluster.out) == report
    assert "xbaton sessions gather" in invoke("gather", cluster.out).stderr
    assert "left on their agents" in invoke("merge", cluster.out, "-o", cluster.out / "m").stderr

    manifest["hosts"][0]["sources"][0] |= {"in_report": False, "file": "arrived-later"}
    (path,) = cluster.out.rglob("session.json")
    path.write_text(json.dumps(manifest))
    assert "was made before 1 further source" in analysis_of(cluster.out)["notes"][0]
    (cluster.out / manifest["report_file"]).unlink()
    manifest["hosts"][0]["sources"][0]["file"] = None
    path.write_text(json.dumps(manifest))
    assert "agents hold its traces" in invoke("analyze", cluster.out).stderr
