"""Captures in which something goes wrong."""

import json
import os
import signal
import socket
import subprocess
import threading

import grpc
import pytest

from tests.support.aftermath import capture_with_short_timeout
from tests.support.cli import invoke
from tests.support.failpoints import doing_at, dying_at
from tests.support.faults import FakeProfiler, enlarge, fake_profiler_process
from tests.support.processes import XBATON, environment, free_address, is_listening
from tests.support.short_timeout import SHORT_TIMEOUT_S
from tests.support.traces import events_named, load
from tests.support.waiting import PATIENCE_S, wait_for

SHORT_TIMEOUT = "--host-timeout", f"{SHORT_TIMEOUT_S}s"


def event_count(path):
    planes = (plane for plane in load(path).planes if "counters" not in plane.name)
    return sum(len(line.events) for plane in planes for line in plane.lines)


def saved_manifest(cluster):
    path = next(cluster.out.rglob("session.json"), None)
    return json.loads(path.read_text()) if path else {}


def test_a_late_server_is_captured_only_if_the_user_waits(cluster, fake):
    bare, behind = free_address(), free_address()
    agent = cluster.agent(behind)
    assert cluster.capture(bare, agent).statuses == ["unreachable", "unreachable"]
    capture = cluster.start_capture(bare, agent, "--wait", "2m")
    capture.wait_until_it_says(f"{bare}: waiting")
    fake(listen=bare)
    capture.wait_until_it_says(f"{bare}: ready")
    fake(listen=behind)
    assert capture.result().statuses == ["ok", "ok"]


def test_one_host_dies_another_is_late_and_three_are_merged(cluster, fake):
    doomed, late, prompt, bare = fake_profiler_process(cluster), fake(hold=True), fake(), fake()
    hosts = [cluster.agent(target, name=f"w{n}") for n, target in enumerate([prompt, late])]
    capture = cluster.start_capture(*hosts, bare, doomed, duration="0")
    wait_for(lambda: all(each.recording.is_set() for each in (late, prompt, bare)), needs=capture)
    doomed.process.kill()
    capture.wait_until_it_says(f"{doomed.address}: lost")
    capture.process.send_signal(signal.SIGINT)
    capture.wait_until_it_says(f"{hosts[0].address}: ok")
    capture.wait_until_it_says(f"{bare.address}: ok")
    late.release.set()
    result = capture.result()
    assert (result.status, result.statuses) == (3, ["ok", "ok", "ok", "lost"])
    merged = load(result.merged)
    assert merged.hostnames == [host["name"] for host in result.hosts[:3]]
    assert [text.split(": ")[0] for text in merged.errors] == [result.hosts[3]["name"]]


def test_a_killed_agent_is_lost_and_its_job_stops_recording(cluster, jobs):
    agent = cluster.agent(jobs[0])
    capture = cluster.start_capture(agent, *SHORT_TIMEOUT, duration="10m")
    capture.wait_until_it_says("recording")
    agent.process.kill()
    assert capture.result().statuses == ["lost"]


def test_a_frozen_host_is_given_up(cluster, fake):
    stopping = dying_at(cluster.folder, "agent.sample", signal.SIGSTOP)
    frozen = [cluster.agent(env=stopping), fake_profiler_process(cluster, "freezing")]
    result = capture_with_short_timeout(cluster, *frozen, fake(), victims=frozen)
    assert result.statuses == ["lost", "lost", "ok"]
    assert cluster.capture(*frozen, "--host-timeout", "500ms").statuses == ["unreachable"] * 2
    for host in frozen:
        host.process.send_signal(signal.SIGCONT)
    wait_for(lambda: cluster.capture(*frozen).statuses == ["ok", "ok"])


def test_a_long_export_is_waited_for_with_progress_while_the_host_shows_life(cluster, fake):
    servers = [fake(hold=True), fake(hold=True)]
    hosts = [servers[0], cluster.agent(servers[1])]
    capture = cluster.start_capture(*hosts, *SHORT_TIMEOUT)
    for host in hosts:
        capture.wait_until_it_says(f"{host.address}: exporting, 5")
    for server in servers:
        server.release.set()
    assert capture.result().statuses == ["ok", "ok"]


def test_past_the_limit_only_the_slow_hosts_time_out_and_an_agents_data_is_kept(
    cluster, jobs, fake
):
    slow = fake(hold=True)
    agent = cluster.agent(slow, jobs[0], name="w0")
    (cluster.folder / "o.yaml").write_text("max_session_duration_ms: 4s")
    result = cluster.capture(agent, fake(hold=True), jobs[1], "--options", "o.yaml")
    assert (result.status, result.statuses) == (3, ["timed_out", "timed_out", "ok"])
    assert [source["status"] for source in result.hosts[0]["sources"]] == ["timed_out", "ok"]
    kept = {path: path.read_bytes() for path in result.files}

    slow.release.set()
    again = cluster.gather()
    assert again.statuses == ["ok", "timed_out", "ok"]
    assert again.hosts[0]["errors"] == []
    assert again.hosts[1:] == result.hosts[1:]
    assert again.hosts[0]["clock_offset_ns"] == result.hosts[0]["clock_offset_ns"]
    assert {path: path.read_bytes() for path in kept} == kept
    assert event_count(again.merged) == sum(map(event_count, again.files))
    assert (len(again.files), agent.spooled()) == (3, [])


def test_a_second_interrupt_keeps_what_has_arrived(cluster, fake):
    quick, slow = fake(), fake(hold=True)
    capture = cluster.start_capture(quick, slow)
    capture.wait_until_it_says(f"{quick.address}: ok")
    capture.process.send_signal(signal.SIGINT)
    capture.wait_until_it_says("Ctrl-C again")
    capture.process.send_signal(signal.SIGINT)
    result = capture.result()
    assert (result.status, result.statuses, len(result.files)) == (3, ["ok", "lost"], 1)


@pytest.mark.parametrize("kind", ["python", pytest.param("pytorch", marks=pytest.mark.heavy)])
def test_a_trace_that_lands_as_its_host_is_given_up_is_left_for_gather(cluster, kind):
    agent = cluster.agent()
    cluster.run(kind, socket=agent.socket).wait_until_ready()
    agent.wait_for_sources()
    os.mkfifo(gate := cluster.folder / "gate")
    landed = "trace.stored"
    held = doing_at(cluster.folder, landed, "open('gate', 'rb', buffering=0).readall()")
    capture = cluster.start_capture(agent, duration="1s", env=held)
    with gate.open("w"):
        capture.process.send_signal(signal.SIGINT)
        capture.wait_until_it_says("Ctrl-C again")
        capture.process.send_signal(signal.SIGINT)
        capture.wait_until_it_says("Merging")
    assert capture.result().statuses == ["lost"]
    assert [path.name for path in cluster.out.rglob("*") if path.is_file()] == ["session.json"]
    assert cluster.gather().statuses == ["ok"]


@pytest.mark.parametrize("duration", ["1s", "0"])
def test_when_the_coordinator_dies_jobs_stop_by_themselves_and_agents_keep_the_data(
    cluster, jobs, duration
):
    agent = cluster.agent(jobs[0], name="w0")
    # A fixed window could end before the test's own signal, so there the coordinator kills itself.
    fault = dying_at(cluster.folder, "link.armed") if duration != "0" else None
    capture = cluster.start_capture(agent, jobs[1], *SHORT_TIMEOUT, duration=duration, env=fault)
    if not fault:
        capture.wait_until_it_says("recording")
        wait_for(lambda: saved_manifest(cluster).get("state") == "running")
        capture.process.kill()
    assert capture.process.wait() == -signal.SIGKILL
    wait_for(agent.spooled)
    assert not any(job.is_recording() for job in jobs)
    assert json.loads(invoke("inspect", cluster.out, "--json").stdout)["state"] == "running"
    assert "xbaton gather" in invoke("inspect", cluster.out).stdout

    result = cluster.gather()
    assert (result.status, result.statuses) == (3, ["ok", "lost"])
    assert list(events_named(load(result.merged), "mark")) == ["w0"]
    assert result.manifest["stop_ns"] < result.hosts[0]["sources"][0]["stop_ns"] + 10**9
    assert abs(result.hosts[0]["clock_offset_ns"]) <= result.hosts[0]["clock_bound_ns"]
    assert cluster.capture(agent, jobs[1]).status == 0


def test_a_running_session_cannot_be_gathered_twice_and_its_agent_is_busy(cluster, fake):
    agent = cluster.agent(server := fake())
    capture = cluster.start_capture(agent, duration="0")
    wait_for(server.recording.is_set, needs=capture)
    done = invoke("gather", cluster.out)
    assert (done.returncode, "another xbaton is using" in done.stderr) == (2, True)
    assert cluster.capture(agent).statuses == ["busy"]
    capture.process.send_signal(signal.SIGINT)
    assert capture.result().statuses == ["ok"]


def test_an_agent_told_to_exit_hands_over_what_it_has(cluster, fake):
    server = fake()
    agent = cluster.agent(server, flags=["--grace", "1m"])
    capture = cluster.start_capture(agent, duration="10m")
    server.recording.wait()
    agent.process.terminate()
    result = capture.result()
    assert (result.statuses, agent.process.wait()) == (["ok"], 0)
    assert "the agent was told to exit" in result.hosts[0]["warnings"][0]


def test_a_trace_over_the_quota_fails_only_its_source(cluster, fake):
    result = cluster.capture(cluster.agent(fake(alter=enlarge), fake(), flags=["--quota", "1MB"]))
    assert [source["status"] for source in result.hosts[0]["sources"]] == ["failed", "ok"]
    assert "raise --quota" in result.hosts[0]["errors"][0]


def test_a_bare_trace_over_the_memory_budget_is_refused_with_use_agents(cluster, fake):
    result = cluster.capture(
        fake(alter=enlarge), *(fake() for _ in range(6)), "--memory-budget", "8MB"
    )
    assert result.statuses == ["failed"] + ["ok"] * 6
    assert "use agents" in result.hosts[0]["errors"][0]


@pytest.mark.parametrize("behind_agent", [False, True])
def test_dropped_events_and_missing_devices_are_shown_with_the_host(cluster, fake, behind_agent):
    dropped = fake(
        host="w0", planes=["/device:GPU:0"], alter=lambda s: s.warnings.append("9 events dropped")
    )
    hosts = [dropped, fake(host="w1")]
    if behind_agent:
        hosts = [cluster.agent(host, name=f"w{n}") for n, host in enumerate(hosts)]
    result = cluster.capture(*hosts)
    for shown in invoke("inspect", cluster.out).stdout, "\n".join(load(result.merged).warnings):
        assert shown.count("w0: 9 events dropped") == 1
        assert shown.count("w1: has no device events") == 1


@pytest.mark.parametrize("step_ns", [3 * 10**9, -3 * 10**9])
def test_a_clock_that_steps_is_a_warning_and_the_bound_covers_it(cluster, fake, step_ns):
    server = fake(hold=True)
    capture = cluster.start_capture(server)
    server.recording.wait()
    server.offset_ns = step_ns
    server.release.set()
    (host,) = capture.result().hosts
    assert any("its clock stepped by about" in text for text in host["warnings"])
    assert all(
        abs(host["clock_offset_ns"] - truth) <= host["clock_bound_ns"] for truth in (0, step_ns)
    )


def test_a_trusted_clock_is_left_alone_and_a_wrong_one_is_flagged(cluster, fake):
    right, wrong = fake(), fake()
    wrong.offset_ns = 200_000_000
    result = cluster.capture(right, wrong, "--trust-clocks")
    assert [host["clock_offset_ns"] for host in result.hosts] == [0, 0]
    assert [any("is trusted" in text for text in host["warnings"]) for host in result.hosts] == [
        False,
        True,
    ]
    assert result.hosts[1]["clock_bound_ns"] >= wrong.offset_ns


class TooOld(FakeProfiler):
    def profile(self, request, context):
        return b""


class Failing(FakeProfiler):
    def profile(self, request, context):
        if request.opts.duration_ms:
            context.abort(grpc.StatusCode.INTERNAL, "CUPTI would not start")
        return super().profile(request, context)


class OtherService(FakeProfiler):
    def profile(self, request, context):
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "")


class OldJax(FakeProfiler):
    """Answers as JAX 0.7.2 to 0.8.3 do: no GetSnapshot, and XLA's words for Monitor."""

    def monitor(self, request, context):
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "unimplemented.")


def test_a_server_that_would_deadlock_its_job_is_recorded_only_where_that_is_safe(cluster, fake):
    servers = [fake(OldJax) for _ in range(3)]
    vouched_for = cluster.agent(servers[2], env={"XBATON_JAX_HAS_TENSORFLOW": "1"})
    hosts = [servers[0], cluster.agent(servers[1]), vouched_for]
    result = cluster.capture(*hosts)
    assert result.statuses == ["failed", "failed", "ok"]
    assert all("deadlocks its job" in host["errors"][0] for host in result.hosts[:2])
    assert [len(server.requests) for server in servers] == [0, 0, 1]
    (cluster.folder / "o.yaml").write_text("profiler_options: {host_tracer_level: 0}")
    assert cluster.capture(*hosts, "--options", "o.yaml").statuses == ["ok"] * 3


def test_servers_that_cannot_deliver_are_named_and_the_rest_kept(cluster, fake):
    web = cluster.enter_context(socket.create_server(("127.0.0.1", 0)))

    def answer_like_a_web_server():
        for _ in range(2):
            with web.accept()[0] as client:
                client.recv(4096)
                client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    threading.Thread(target=answer_like_a_web_server, daemon=True).start()
    damaged = fake(alter=lambda space: space.SerializeToString()[:40])
    hosts = [
        fake(TooOld),
        fake(Failing),
        fake(OtherService),
        damaged,
        f"127.0.0.1:{web.getsockname()[1]}",
    ]
    result = cluster.capture(*hosts, fake())
    assert result.statuses == ["failed"] * 4 + ["unreachable", "ok"]
    causes = [
        "too old",
        "CUPTI would not start",
        "neither a profiler",
        "damaged trace",
        "not speak gRPC",
    ]
    for host, cause in zip(result.hosts, causes, strict=False):
        assert cause in host["errors"][0]


def test_a_job_that_finishes_is_not_kept_from_exiting(cluster):
    job = cluster.job()
    capture = cluster.start_capture(job, duration="10m")
    capture.wait_until_it_says("recording")
    print("exit", file=job.process.stdin, flush=True)
    job.process.wait(PATIENCE_S)
    assert capture.result().statuses == ["lost"]


def test_an_agent_does_not_keep_its_target_from_exiting(cluster, fake):
    capture = cluster.start_capture(cluster.agent(server := fake()), duration="10m")
    server.recording.wait()
    server.close_gracefully()
    capture.process.send_signal(signal.SIGINT)  # An agent goes on sampling its host.
    (host,) = capture.result().hosts
    assert (host["status"], "closed its profiler server" in host["errors"][0]) == ("lost", True)


def test_two_interrupts_at_once_still_stop_the_agent(cluster, fake):
    agent = cluster.agent(server := fake())
    capture = cluster.start_capture(agent, duration="10m")
    server.recording.wait()
    for number in signal.SIGSTOP, signal.SIGINT, signal.SIGHUP, signal.SIGCONT:
        capture.process.send_signal(number)
    capture.result()
    wait_for(agent.spooled)


def test_gathering_keeps_a_stored_bare_trace_and_the_true_causes(cluster, fake):
    slow, dead = fake(hold=True), cluster.agent(free_address())
    capture = cluster.start_capture(fake(), cluster.agent(slow), dead)

    def saved_statuses():
        return [host["status"] for host in saved_manifest(cluster).get("hosts", [])]

    wait_for(lambda: saved_statuses()[:1] == ["ok"])
    capture.process.kill()
    capture.process.wait()
    slow.release.set()
    first = cluster.gather()
    assert first.statuses == ["ok", "ok", "unreachable"]
    assert cluster.gather().manifest == first.manifest


def test_closed_pipes_end_neither_an_agent_nor_a_capture(cluster):
    reader, writer = os.pipe()
    os.close(reader)
    address = free_address()
    closed = {"stderr": writer, "env": environment(), "cwd": cluster.folder}
    command = [XBATON, "agent", "--listen", address, "--spool", "spool"]
    command += ["--socket", cluster.new_socket()]
    agent = cluster.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, **closed))
    cluster.callback(agent.kill)
    wait_for(lambda: is_listening(address))
    for flags in [], ["--json"]:
        command = [XBATON, "capture", address, "--duration", "400ms", *flags]
        assert subprocess.run(command, stdout=writer, check=False, **closed).returncode == 0
    os.close(writer)


def test_inspect_fails_on_a_session_whose_file_is_damaged(cluster, fake):
    (path,) = cluster.capture(fake()).files
    path.write_bytes(path.read_bytes()[:50])
    done = invoke("inspect", cluster.out)
    assert (done.returncode, f"{path}: it is missing, or is not the size" in done.stderr) == (
        2,
        True,
    )
