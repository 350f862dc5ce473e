"""`xbaton capture`. The hosts are real JAX processes, or fakes where any trace will do."""

import json
import os
import pty
import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from tests.support.cli import invoke
from tests.support.processes import XBATON, Child, Cluster, environment, free_address
from tests.support.traces import (
    environment_of,
    events_named,
    load,
    timeline,
    xprof_overview,
    xprof_rows,
)
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def idle_job(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("idle")) as cluster:
        yield cluster.job("--idle")


def test_agents_and_bare_servers_make_one_timeline_that_xprof_shows(cluster, jobs):
    agents = [cluster.agent(jobs[0], name="w0"), cluster.agent(jobs[1], name="w1")]
    result = cluster.capture(*agents, jobs[2], "--delay", "300ms", duration="1s")
    manifest, names = result.manifest, ["w0", "w1", socket.gethostname()]

    assert (result.status, manifest["format"], manifest["state"]) == (0, 1, "complete")
    run = f"plugins/profile/{manifest['id']}"
    assert {
        str(path.relative_to(result.root)) for path in result.root.rglob("*") if path.is_file()
    } == {
        f"{run}/session.json",
        f"{run}-merged/merged.xplane.pb",
        *(f"{run}/{name}.xplane.pb" for name in names),
    }
    assert json.loads((result.root / run / "session.json").read_text()) == manifest
    assert manifest["options"]["session_creation_timestamp_ns"] > 0
    for host, name in zip(result.hosts, names, strict=True):
        assert (host["name"], host["status"], host["errors"]) == (name, "ok", [])
        assert abs(host["clock_offset_ns"]) <= host["clock_bound_ns"]
        assert host["sources"][0]["start_ns"] >= manifest["start_ns"] - 2 * host["clock_bound_ns"]

    merged = load(result.merged)
    assert merged.hostnames == names
    assert environment_of(merged)["profile_start_time"] == manifest["origin_ns"]
    for path, name in zip(result.files, names, strict=True):
        assert environment_of(load(path))["profile_start_time"] == manifest["origin_ns"]
        assert timeline(load(path), f" [{name}]") <= timeline(merged)

    rows = xprof_rows(result.merged)
    assert set(rows) == {
        *(f"/host:CPU [{n}]" for n in names),
        "/host:CPU counters [w0]",
        "/host:CPU counters [w1]",
    }
    assert float(xprof_overview(result.files)["steptime_ms_average"]) > 0
    assert [agent.spooled() for agent in agents] == [[], []]


def test_the_summary_has_a_row_for_each_host_and_the_command_to_view_it(cluster, fake):
    agent, closed = cluster.agent(fake(), name="w0"), free_address()
    words = ["capture", agent.address, closed, "--duration=100ms", "--out=my traces"]
    done = invoke(*words, cwd=cluster.folder)
    header, good, bad = done.stdout.splitlines()[:3]
    assert " ".join(header.split()) == "Host Address Source Status Size Planes Clock offset"
    assert good.split()[:4] == ["w0", agent.address, "w0", "ok"]
    assert " ± " in good
    assert bad.split() == [closed, "unreachable"]
    result, _, verdict = done.stdout.partition("\nCannot tell: ")
    assert result.endswith("xprof --logdir 'my traces'\n")
    assert f"{closed} gave no trace" in verdict
    assert invoke("inspect", "my traces", cwd=cluster.folder).stdout == result


@pytest.mark.parametrize("behind_agents", [False, True])
def test_working_idle_closed_and_busy_servers_each_get_a_status_and_a_next_step(
    cluster, jobs, idle_job, behind_agents
):
    hosts = [jobs[0], idle_job, free_address(), jobs[1]]
    if behind_agents:
        hosts = [cluster.agent(host, name=f"w{n}") for n, host in enumerate(hosts)]
    assert jobs[1].tell(f"start-own {cluster.folder / 'own'}") == "done"
    result = cluster.capture(*hosts)
    assert jobs[1].tell("stop-own") == "done"

    assert (result.status, result.manifest["state"]) == (3, "partial")
    assert result.statuses == ["ok", "empty", "unreachable", "busy"]
    steps = ["capture for longer", "check th", "wait for it to end"]
    for host, step in zip(result.hosts[1:], steps, strict=True):
        (error,) = host["errors"]
        assert step in error
        assert f"{host['name']}: {error}" in load(result.merged).errors
    assert list((cluster.folder / "own").rglob("*.xplane.pb")), "the job's own trace was harmed"


def test_no_data_is_never_success(cluster, idle_job):
    result = cluster.capture(idle_job, free_address())
    assert (result.status, result.manifest["state"], result.manifest["merged"]) == (1, "failed", [])


def test_an_agent_with_no_job_gives_counters_that_xprof_draws(cluster):
    result = cluster.capture(cluster.agent(name="w0"))
    assert (result.status, result.statuses) == (0, ["ok"])
    assert "only the host's counters" in result.hosts[0]["warnings"][0]
    drawn = {
        e["name"]: e["entries"]
        for e in xprof_rows(result.merged)["/host:CPU counters [w0-counters]"]
    }
    assert {"CPU busy", "Memory used", "Disk read", "Network sent"} <= set(drawn)
    assert all(0 <= percent <= 100 for _, percent in drawn["CPU busy"])
    assert drawn["Memory used"][0][1] > 0


def test_one_agent_serves_many_targets_and_keeps_what_arrived(cluster, jobs):
    result = cluster.capture(cluster.agent(jobs[0], jobs[1], free_address(), name="w0"))
    sources = result.hosts[0]["sources"]
    assert (result.status, result.statuses) == (3, ["unreachable"])
    assert [source["status"] for source in sources] == ["ok", "ok", "unreachable"]
    assert set(events_named(load(result.merged), "mark")) == {
        source["name"] for source in sources[:2]
    }


def test_equal_and_unsafe_names_get_a_file_and_a_track_each(cluster, fake):
    agents = [cluster.agent(name=name) for name in ("a/b", "a:b", "A_b", "../up", "same", "same")]
    result = cluster.capture(fake(), fake(), fake(), *agents)
    assert result.status == 0
    assert len({path.name.lower() for path in result.files}) == 9
    assert {path.parent.name for path in result.files} == {result.manifest["id"]}
    assert len(xprof_rows(result.merged)) == len(load(result.merged).hostnames) == 9


def test_two_addresses_of_one_agent_are_captured_once(cluster):
    agent = cluster.agent()
    result = cluster.capture(agent, agent.address.replace("127.0.0.1", "localhost"))
    assert (result.status, len(result.files)) == (0, 1)
    assert any("leads to this agent too" in text for text in result.hosts[0]["warnings"])


def test_ipv6_works_and_proxy_variables_are_ignored_unless_asked_for(cluster, jobs):
    proxy = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], f"http://{free_address()}")
    proxy |= {"no_proxy": "", "no_grpc_proxy": ""}
    over_ipv6 = [job.address.replace("127.0.0.1", "[::1]") for job in jobs]
    agent = cluster.agent(over_ipv6[0], listen="[::1]:0", env=proxy)
    assert cluster.capture(agent, over_ipv6[1], env=proxy).statuses == ["ok", "ok"]
    assert cluster.capture(agent, "--use-proxy", env=proxy).statuses == ["unreachable"]


def test_stopping_an_open_ended_capture_keeps_what_real_jobs_recorded(cluster, jobs):
    agent = cluster.agent(jobs[0])
    capture = cluster.start_capture(agent, jobs[1], duration="0")
    for host in agent, jobs[1]:
        capture.wait_until_it_says(f"{host.address}: recording")
    assert "Ctrl-C to stop" in capture.log.read_text()
    time.sleep(0.5)  # The length of the capture: several of the jobs' steps.
    capture.process.send_signal(signal.SIGINT)
    result = capture.result()
    assert (result.status, result.statuses) == (0, ["ok", "ok"])
    assert len(events_named(load(result.merged), "mark")) == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_other_signals_stop_it_too(cluster, fake, number):
    behind_agent, bare = fake(host="w0"), fake(host="w1")
    capture = cluster.start_capture(cluster.agent(behind_agent), bare, duration="0")
    wait_for(lambda: behind_agent.recording.is_set() and bare.recording.is_set(), needs=capture)
    capture.process.send_signal(number)
    result = capture.result()
    assert (result.status, result.statuses) == (0, ["ok", "ok"])
    assert all(events_named(load(result.merged), f"op of w{n}") for n in range(2))


def test_the_installed_command_draws_progress_on_a_terminal_and_obeys_ctrl_c(cluster, fake):
    server, screen = fake(), bytearray()
    keyboard, terminal = pty.openpty()
    cluster.callback(os.close, keyboard)
    os.set_blocking(keyboard, False)
    words = [XBATON, "capture", server.address, "--duration=0", "--out", cluster.out]
    process = subprocess.Popen(
        ["setsid", "--ctty", *words],  # Ctrl-C reaches only a process that the terminal controls.
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        env=environment({"TERM": "xterm"}),
    )
    os.close(terminal)
    cluster.enter_context(process)
    cluster.callback(process.kill)

    def shown():
        with suppress(OSError):  # Nothing more has been written, or the command has exited.
            while chunk := os.read(keyboard, 4096):
                screen.extend(chunk)
        return screen.decode(errors="replace")

    capture = Child(process, cluster.folder / "terminal")
    wait_for(lambda: "Ctrl-C to stop" in shown() and server.recording.is_set(), needs=capture)
    os.write(keyboard, b"\x03")
    wait_for(lambda: shown() and process.poll() is not None)
    assert process.returncode == 0, shown()
    assert "\x1b[1mCapturing 1 host: 1 recording" in shown()
    assert "Analysing. Ctrl-C skips this." in shown().partition("Timeline:")[2]


def test_an_open_ended_capture_ends_by_itself_at_its_cap(cluster, fake):
    capped = cluster.capture(fake(), "--cap", "100ms", duration="0")
    assert capped.status == 0
    assert "after 100 ms, which is --cap" in capped.manifest["warnings"][0]
    assert f"coordinator: {capped.manifest['warnings'][0]}" in load(capped.merged).warnings


def test_a_fixed_start_is_kept_and_stopping_before_it_never_takes_the_profiler(cluster, jobs):
    agent, start_ns = cluster.agent(jobs[0]), time.time_ns() + 3600 * 10**9
    (cluster.folder / "o.yaml").write_text(
        f"max_session_duration_ms: 5m\nprofiler_options: {{start_timestamp_ns: {start_ns}}}"
    )
    # With so long a --wait, the hosts are prepared and armed at once.
    capture = cluster.start_capture(agent, jobs[1], "--options=o.yaml", "--wait=2h", duration="0")
    for host in agent, jobs[1]:
        capture.wait_until_it_says(f"{host.address}: ready")
    (path,) = wait_for(lambda: list(cluster.out.rglob("session.json")), needs=capture)
    wait_for(lambda: json.loads(path.read_text())["start_ns"], needs=capture)
    armed = json.loads(path.read_text())
    assert armed["start_ns"] == start_ns
    assert armed["stop_ns"] == start_ns + 150 * 10**9, "half of the limit is left for gathering"
    assert not any(job.is_recording() for job in jobs)
    capture.process.send_signal(signal.SIGINT)
    result = capture.result()
    assert (result.status, result.manifest["state"], result.files) == (1, "cancelled", [])
    assert cluster.capture(agent).status == 0


def test_a_second_capture_is_one_new_run_and_leaves_the_first_alone(cluster, fake):
    first = cluster.capture(server := fake())
    before = {path: path.read_bytes() for path in cluster.out.rglob("*") if path.is_file()}
    second = cluster.capture(server, "--no-merge")
    assert {path: path.read_bytes() for path in before} == before
    ids = [first.manifest["id"], f"{first.manifest['id']}-merged", second.manifest["id"]]
    assert sorted(path.name for path in (cluster.out / "plugins/profile").iterdir()) == ids
    assert (second.status, second.manifest["merged"]) == (0, [])


def test_a_session_merges_later_to_the_same_file(cluster, jobs):
    result = cluster.capture(cluster.agent(jobs[0]), jobs[1], free_address())
    done = invoke("merge", cluster.out, "-o", cluster.folder / "later.xplane.pb")
    assert (done.returncode, "unmeasured" in done.stderr) == (3, False)
    assert (cluster.folder / "later.xplane.pb").read_bytes() == result.merged.read_bytes()


def test_some_hosts_can_be_captured_and_fewer_merged(cluster, fake):
    agents = [cluster.agent(fake(), name=f"w{n}") for n in range(3)]
    chosen = f"{agents[0].address},{agents[2].address}"
    result = cluster.capture(*agents, "--only", chosen, "--merge-only", "w2")
    assert (result.status, [path.name for path in result.files]) == (
        0,
        ["w0.xplane.pb", "w2.xplane.pb"],
    )
    assert load(result.merged).hostnames == ["w2"]
    assert "w0: it was left out of the merged file, as asked" in load(result.merged).warnings


def test_too_few_hosts_fail_the_session_before_any_job_is_profiled(cluster, fake):
    server = fake()
    result = cluster.capture(server, free_address(), "--min-hosts", "2")
    assert (result.status, result.manifest["state"], server.requests) == (1, "failed", [])
    assert "only 1 of 2 hosts could record" in result.manifest["errors"][0]


def test_fewer_sources_than_expected_is_partial_and_counters_do_not_count(cluster, fake):
    result = cluster.capture(fake(), cluster.agent(), "--expect-sources", "2")
    assert (result.status, result.statuses) == (3, ["ok", "ok"])
    assert "2 traced processes expected, but only 1" in load(result.merged).errors[0]
    assert invoke("merge", cluster.out, "-o", cluster.folder / "m.xplane.pb").returncode == 3


def test_repository_path_says_where_to_save(cluster, fake):
    options = {
        "service_addresses": fake().address,
        "profiler_options": {"duration_ms": 100, "repository_path": "here"},
    }
    (cluster.folder / "o.json").write_text(json.dumps(options))
    done = invoke("capture", "--options", "o.json", "--json", cwd=cluster.folder)
    assert (cluster.folder / "here" / json.loads(done.stdout)["merged"][0]).is_file()
