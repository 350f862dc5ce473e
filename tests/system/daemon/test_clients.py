import json
import signal
import subprocess
import sys

import grpc
import pytest

from tests.support.api import skipping_analyses
from tests.support.cli import invoke
from tests.support.faults import FaultyPath, enlarge
from tests.support.processes import free_address, group_of
from tests.support.traces import events_named, load, xprof_rows
from tests.support.waiting import wait_for
from xbaton import AsyncClient, Client, CoordinatorError
from xbaton_protos.profiler_pb2 import ProfileRequest, ProfileResponse
from xbaton_protos.xplane_pb2 import XSpace


def test_capture_through_a_daemon_looks_and_saves_like_a_local_one(cluster, jobs):
    daemon = cluster.daemon(
        skipping_analyses(group_of(cluster.agent(jobs[0], name="w0"), free_address()))
    )
    result = cluster.capture(
        "--coordinator", daemon.url, "--group", "train", "--label", "a=b", duration="1s"
    )
    assert (result.status, result.statuses, result.manifest["labels"]) == (
        3,
        ["ok", "unreachable"],
        {"a": "b"},
    )
    assert list(events_named(load(result.merged), "mark")) == ["w0"]
    assert invoke("inspect", cluster.out, "--verify").returncode == 0
    result = cluster.capture("--coordinator", daemon.url, jobs[1], duration="1s")
    assert result.statuses == ["ok"]
    assert len(events_named(load(result.merged), "mark")) == 1


def test_ctrl_c_stops_the_daemons_session_even_after_the_daemon_restarted(cluster, fake):
    server = fake()
    config = {"listen": free_address(), "agents": {"timeout": "1m"}}
    daemon = cluster.daemon(skipping_analyses({**group_of(cluster.agent(server)), **config}))
    capture = cluster.start_capture("--coordinator", daemon.url, "--group", "train", duration="0")
    server.recording.wait()
    capture.wait_until_it_says("recording")
    daemon.wait_until_saved_as_armed()
    daemon.kill()
    cluster.daemon()
    capture.process.send_signal(signal.SIGINT)
    assert capture.result().statuses == ["ok"]


def test_the_sessions_and_hosts_commands(cluster, fake):
    closed = free_address()
    daemon = cluster.daemon(skipping_analyses(group_of(cluster.agent(fake(), name="w0"), closed)))

    def run(words, status=0):
        done = invoke(*words.split(), env={"XBATON_COORDINATOR": daemon.url}, cwd=cluster.folder)
        assert done.returncode == status, done.stderr
        return done.stderr + done.stdout

    assert "no sessions" in run("sessions show latest", 2)
    assert "the groups are train" in run("capture --group trian", 2)
    fetch = run("capture --group train --duration 400ms", 3).rpartition("Fetch it: xbaton ")[2]
    fetch = fetch.splitlines()[0]
    session_id = fetch.split()[-1]
    assert run(fetch).endswith("--logdir xbaton-traces\n")
    assert "is pinned" in run("sessions pin latest")
    assert run("sessions list").splitlines()[1].split()[:5] == [
        session_id,
        "partial",
        "1",
        "of",
        "2",
    ]
    assert json.loads(run("sessions list --state failed --json")) == {"sessions": []}
    assert json.loads(run(f"sessions show {session_id} --json"))["pinned"]
    assert "is partial" in run("sessions stop latest")
    assert "is partial" in run("sessions gather latest", 3)
    assert "unpin it first" in run("sessions delete latest", 2)
    run("sessions unpin latest")
    assert "is deleted" in run("sessions delete latest")
    assert "no such session" in run(f"sessions show {session_id}", 2)
    wait_for(lambda: "not checked" not in run("hosts", 3))
    shown = run("hosts", 3)
    assert shown.splitlines()[1].split()[:2] == ["train", "w0"]
    assert f"error: {closed}: cannot connect" in shown
    daemon.kill()
    assert "is `xbaton serve` running?" in run("hosts", 1)


def test_start_returns_at_once_and_the_handle_does_the_rest(cluster, fake):
    server = fake(hold=True, alter=enlarge)
    daemon = cluster.daemon(group_of(server))
    path = FaultyPath(daemon.url.removeprefix("http://"), "cut", after_bytes=6_000_000)
    cluster.callback(path.close)
    client = Client(path.address)
    session = client.start("train", duration="400ms", labels={"step": "5"}, idempotency_key="é 5")
    assert (
        client.start("train", duration="400ms", labels={"step": "5"}, idempotency_key="é 5").id
        == session.id
    )
    with pytest.raises(TimeoutError):
        session.wait(0.3)
    server.release.set()
    assert session.analysis()["verdict"]
    manifest = session.wait()
    assert client.sessions(labels={"step": "5"}) == [manifest]
    assert json.loads(session.download(cluster.out).read_text()) == manifest
    for name in manifest["merged"][0], manifest["hosts"][0]["sources"][0]["file"]:
        assert (cluster.out / name).read_bytes() == (daemon.data / name).read_bytes()
    assert (path.has_struck, path.reply_bytes < 21_000_000) == (True, True), "it did not resume"
    with pytest.raises(CoordinatorError, match="no such group") as refusal:
        client.start("nobody")
    assert refusal.value.status == 422
    with pytest.raises(ValueError, match="not a duration"):
        client.start("train", duration=2)


async def test_the_async_client(cluster, fake):
    server = fake()
    client = AsyncClient(cluster.daemon(group_of(server)).url)
    session = await client.start("train", duration="0")
    server.recording.wait()
    assert (await session.manifest())["state"] == "running"
    await client.session(session.id).stop()
    await session.analysis()
    assert [await session.wait()] == await client.sessions(state="complete")
    assert (await session.download(cluster.out)).is_file()


def test_the_client_brings_no_other_package_into_a_job():
    script = (
        "import sys; before = set(sys.modules); from xbaton import AsyncClient, Client\n"
        "loaded = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "print(*loaded - sys.stdlib_module_names)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert {name for name in loaded.stdout.split() if not name.startswith("xbaton")} == set()


def test_jaxs_own_client_captures_the_whole_group_into_its_own_folder(cluster, jobs):
    listen = free_address()
    hosts = [cluster.agent(jobs[0], name="w0"), cluster.agent(jobs[1], name="w1"), free_address()]
    daemon = cluster.daemon(
        skipping_analyses(
            {**group_of(*hosts), "profiler_listen": listen, "profiler_group": "train"}
        )
    )
    words = [listen.split(":")[1], "700", "--log_dir", cluster.out, "--no_perfetto_link"]
    done = subprocess.run(
        [sys.executable, "-m", "jax.collect_profile", *words],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    (received,) = cluster.out.glob("plugins/profile/*/*.xplane.pb")
    (manifest,) = daemon.get("sessions")["sessions"]
    assert received.read_bytes() == (daemon.data / manifest["merged"][0]).read_bytes()
    assert {"/host:CPU [w0]", "/host:CPU [w1]"} <= set(xprof_rows(received))
    assert load(received).errors[0].startswith(hosts[2])
    options = manifest["options"]["profiler_options"]
    assert (options["duration_ms"], options["python_tracer_level"], options["repository_path"]) == (
        700,
        1,
        "",
    )


def test_a_stock_client_gets_what_has_arrived_before_its_deadline(cluster, fake):
    listen = free_address()
    hosts = [fake(host="quick"), fake(host="slow", hold=True)]
    cluster.daemon(
        skipping_analyses(
            {**group_of(*hosts), "profiler_listen": listen, "profiler_group": "train"}
        )
    )
    with grpc.insecure_channel(listen, [("grpc.enable_http_proxy", 0)]) as channel:
        profile = channel.unary_unary(
            "/tensorflow.ProfilerService/Profile", None, ProfileResponse.FromString
        )
        reply = profile(
            ProfileRequest(duration_ms=400, emit_xspace=True).SerializeToString(), timeout=20
        )
        with pytest.raises(grpc.RpcError, match="duration_ms: must be more than 0"):
            profile(b"")
    assert XSpace.FromString(reply.xspace).hostnames == ["quick"]
