"""Against a real MinIO on loopback."""

import json

import pytest

from tests.support.cli import invoke
from tests.support.failpoints import doing_at
from tests.support.faults import FaultyPath, enlarge
from tests.support.processes import free_address, group_of
from tests.support.verdicts import (
    Pace,
    paced_hosts,
    report_of,
    without_analyses,
)
from tests.support.waiting import wait_for
from xbaton_protos.xplane_pb2 import XSpace

pytestmark = pytest.mark.heavy


@pytest.fixture
def aws(minio):
    return minio.environment


@pytest.fixture
def objects(minio):
    return minio.objects


def files_of(manifest):
    sources = [source["file"] for host in manifest["hosts"] for source in host["sources"]]
    return {*sources, *manifest["merged"], f"plugins/profile/{manifest['id']}/session.json"}


def warnings_of(record):
    """But for a late start, which a busy machine may add to any capture."""
    return [text for text in record["warnings"] if "late, and lacks that stretch" not in text]


def capture(folder, server, url, env):
    folder.mkdir()
    return invoke(
        "capture",
        server.address,
        "--duration",
        "400ms",
        "--out",
        url,
        "--json",
        env=env,
        cwd=folder,
    )


def test_out_stores_the_session_there_and_leaves_nothing_here(tmp_path, fake, aws, objects):
    done = capture(tmp_path / "cwd", fake(alter=enlarge), "s3://traces/cli/", aws)
    manifest, stored = json.loads(done.stdout), objects("cli")
    assert (done.returncode, manifest["location"], set(stored)) == (
        0,
        "s3://traces/cli",
        files_of(manifest),
    )
    assert json.loads(stored[f"plugins/profile/{manifest['id']}/session.json"]) == manifest
    assert len(XSpace.FromString(stored[manifest["merged"][0]]).planes[0].lines[0].events) == 83
    assert not list((tmp_path / "cwd").iterdir())


@pytest.mark.parametrize("fault", ["bucket", "secret", "endpoint"])
def test_a_failing_upload_keeps_the_local_copy_and_says_how_to_retry(
    tmp_path, fake, aws, objects, fault
):
    broken, cause = {
        "bucket": (aws, "bucket does not exist"),
        "secret": ({**aws, "AWS_SECRET_ACCESS_KEY": "wrong"}, "signature"),
        "endpoint": ({**aws, "AWS_ENDPOINT_URL": f"http://{free_address()}"}, "refused"),
    }[fault]
    url = f"s3://traces/{fault}"
    done = capture(tmp_path / "cwd", fake(), "s3://missing" if fault == "bucket" else url, broken)
    manifest = json.loads(done.stdout)
    assert (done.returncode, cause in manifest["errors"][0]) == (3, True), manifest["errors"]
    assert [path.name for path in (tmp_path / "cwd").iterdir()] == ["xbaton-traces"]
    assert all((tmp_path / "cwd/xbaton-traces" / name).is_file() for name in files_of(manifest))
    retry = manifest["errors"][0].split("`")[1].split()[1:-1]
    assert invoke(*retry, url, env=aws, cwd=tmp_path / "cwd").returncode == 0
    assert set(objects(fault)) == files_of(manifest)


def test_a_daemon_keeps_its_sessions_in_the_bucket(cluster, fake, aws, objects):
    slow = fake(hold=True)
    config = {
        "storage": "s3://traces/daemon",
        "repository_roots": ["s3://traces/teams"],
        "retention": {"max_count": 1},
    }
    daemon = cluster.daemon(
        {**group_of(fake(alter=enlarge), cluster.agent(slow)), **config},
        env=aws,
    )
    first = daemon.capture(max_session_duration_ms=3000)
    assert (first["state"], first["location"]) == ("partial", "s3://traces/daemon")
    slow.release.set()
    wait_for(lambda: daemon.http("POST", f"sessions/{first['id']}/gather").status == 202)
    first = daemon.wait(first["id"])
    assert (first["state"], set(objects("daemon"))) == ("complete", files_of(first))

    merged, path = objects("daemon")[first["merged"][0]], f"sessions/{first['id']}/merged"
    assert daemon.http("GET", path).content == merged
    assert (
        daemon.http("GET", path, headers={"Range": "bytes=7-5000000"}).content
        == merged[7:5_000_001]
    )

    second = daemon.capture(profiler_options={"repository_path": "s3://traces/teams/a"})
    assert set(objects("teams/a")) == files_of(second)
    wait_for(lambda: set(objects("daemon")) == files_of(second))
    assert not list((daemon.data / "plugins/profile").iterdir())
    assert daemon.get(f"sessions/{first['id']}/analysis")["sources"]


def test_the_verdict_is_on_what_the_merge_brought_down_and_says_so(cluster, fake, aws):
    servers = paced_hosts(fake, Pace(10), Pace(14), Pace(10), Pace(10))
    agents = [cluster.agent(server, name=f"w{n}") for n, server in enumerate(servers)]
    daemon = cluster.daemon(
        {**group_of(*agents), "storage": "s3://traces/verdicts"},
        env=aws,
    )
    session_id = daemon.capture(merge=False)["id"]
    assert "no merge brought them" in report_of(daemon, session_id).json["error"]["message"]
    daemon.http("POST", f"sessions/{session_id}/gather?merge_only=w[012]")
    report = report_of(daemon, session_id).json
    assert report["stragglers"][0]["source"] == "w1"
    assert "this leaves out 1 source that only the bucket holds" in report["notes"]
    wait_for(lambda: not list(daemon.data.rglob("*.pb")))

    words = ["capture", *(each.address for each in agents), "--duration=300ms"]
    for flags, said in (
        (["--no-merge"], "no merge brought them"),
        (["--merge-only=w[012]"], report["headline"]),
    ):
        done = invoke(*words, *flags, "--out=s3://traces/cli-verdicts", env=aws, cwd=cluster.folder)
        assert (done.returncode, said in done.stdout) == (0, True), done.stdout
        assert not (cluster.folder / "xbaton-traces").exists()


def test_an_upload_that_lands_as_its_host_is_given_up_goes_with_the_session(
    cluster, fake, aws, objects
):
    never = "raise __import__('asyncio').CancelledError"  # So the upload is never confirmed.
    unconfirmed = doing_at(cluster.folder, "bucket.confirm", never)
    config = {**group_of(cluster.agent(fake())), "storage": "s3://traces/late"}
    daemon = cluster.daemon(config, env=aws | unconfirmed)
    session_id = daemon.start()
    wait_for(lambda: objects("late"))
    invoke("sessions", "stop", session_id, "--abandon", "--coordinator", daemon.url)
    assert daemon.wait(session_id)["state"] == "failed"
    wait_for(lambda: daemon.http("DELETE", f"sessions/{session_id}").status == 204)
    assert list(objects("late")) == []


def test_a_daemon_whose_upload_fails_serves_its_local_copy(cluster, fake, aws):
    daemon = cluster.daemon(
        {**group_of(fake()), "storage": "s3://missing"}, env=aws | without_analyses(cluster.folder)
    )
    manifest = daemon.capture()
    assert (manifest["location"], "stays in the data folder" in manifest["warnings"][0]) == (
        None,
        True,
    )
    assert daemon.http("GET", f"sessions/{manifest['id']}/merged").status == 200
    assert daemon.metric('xbaton_failures_total{what="upload"}') == 1


def test_agents_upload_without_credentials_and_the_merge_can_be_left_for_later(
    cluster, fake, aws, objects
):
    agents = [cluster.agent(fake(alter=enlarge), name=name) for name in ("w0", "w1")]
    paths = [
        fake(FaultyPath, target=each.address, fault=None, after_bytes=10**9) for each in agents
    ]

    def run(*words):
        done = invoke(*words, "--json", env=aws, cwd=cluster.folder)
        assert done.returncode == 0, done.stderr
        manifest, stored = json.loads(done.stdout), objects("direct")
        assert set(stored) == files_of(manifest)
        return manifest, [XSpace.FromString(stored[name]).hostnames for name in manifest["merged"]]

    flags = ["--duration=300ms", "--out=s3://traces/direct", "--no-merge", "--verify"]
    manifest, merged = run("capture", *(path.address for path in paths), *flags)
    (source,) = manifest["hosts"][0]["sources"]
    assert (merged, warnings_of(source), source["planes"]) == ([], [], 2)
    assert len(objects("direct")[source["file"]]) == source["size_bytes"] > 8_000_000
    assert max(path.reply_bytes for path in paths) < 100_000
    assert not any(agent.spooled() for agent in agents)
    url = f"s3://traces/direct/plugins/profile/{manifest['id']}"
    assert run("gather", url, "--merge-only", "w1")[1] == [["w1"]]
    assert run("gather", url, "--merge")[1] == [["w0", "w1"]]
    stored, typo = objects("direct"), invoke("gather", url, "--merge-only", "typo", env=aws)
    assert (typo.returncode, objects("direct")) == (2, stored)
    assert not (cluster.folder / "xbaton-traces").exists()
    assert invoke("gather", "s3://traces/direct", env=aws).returncode == 2
    absent = invoke("gather", f"{url}x", env=aws)
    assert (absent.returncode, "(it has no direct/plugins" in absent.stderr) == (1, True)


def test_the_trace_of_an_agent_that_cannot_reach_the_bucket_goes_through_the_coordinator(
    tmp_path, cluster, fake, aws, objects
):
    cut_off = {"http_proxy": f"http://{free_address()}", "no_proxy": "", "NO_PROXY": ""}
    agent = cluster.agent(fake(), env=cut_off)
    done = capture(tmp_path / "cwd", agent, "s3://traces/detour", aws)
    manifest = json.loads(done.stdout)
    assert (done.returncode, set(objects("detour"))) == (0, files_of(manifest))
    assert warnings_of(manifest["hosts"][0]) == [
        "its agent could not upload it (Connection refused), so the coordinator took it"
    ]
    assert "X-Amz" not in done.stdout + done.stderr + agent.log.read_text()


def test_a_report_from_summaries_is_kept_in_the_bucket_through_a_gather(
    cluster, fake, aws, objects
):
    agent = cluster.agent(*paced_hosts(fake, Pace(10), Pace(14)))
    daemon = cluster.daemon({**group_of(agent), "storage": "s3://traces/left"}, env=aws)
    first = daemon.capture(fetch="none")
    path, report = f"sessions/{first['id']}", json.loads(objects("left")[first["report_file"]])
    assert (first["state"], len(objects("left"))) == ("complete", 2)
    only = first["hosts"][0]["sources"][0]["name"]
    wait_for(lambda: daemon.http("POST", f"{path}/gather?only={only}").status == 202)
    again = daemon.wait(first["id"])
    assert set(objects("left")) == files_of(again) - {None} | {first["report_file"]}
    assert report_of(daemon, first["id"]).json == daemon.get(f"{path}/report") == report
    wait_for(lambda: daemon.http("DELETE", path).status == 204)
    assert not objects("left")
