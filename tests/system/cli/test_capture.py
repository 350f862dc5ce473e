"""Capturing real JAX processes through the installed command."""

import json
import signal
import socket
import time

import pytest

from tests.support.processes import free_address, xbaton
from tests.support.traces import (
    environment_of,
    events_named,
    load,
    timeline,
    xprof_overview,
    xprof_rows,
)
from tests.support.waiting import wait_for


def test_agents_and_bare_servers_make_one_timeline_that_xprof_shows(cluster, jobs):
    agents = [cluster.agent(jobs[0], name="w0"), cluster.agent(jobs[1], name="w1")]
    result = cluster.capture(*agents, jobs[2], duration="1s")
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


def test_the_summary_has_a_row_for_each_host_and_the_command_to_view_it(cluster, jobs):
    agent, closed = cluster.agent(jobs[0], name="w0"), free_address()
    done = xbaton(
        "capture",
        agent.address,
        closed,
        "--duration",
        "600ms",
        "--out",
        "my traces",
        cwd=cluster.folder,
    )
    header, good, bad = done.stdout.splitlines()[:3]
    assert header.split() == [
        "Host",
        "Address",
        "Source",
        "Status",
        "Size",
        "Planes",
        "Clock",
        "offset",
    ]
    assert good.split()[:4] == ["w0", agent.address, "w0", "ok"]
    assert " ± " in good
    assert bad.split() == [closed, "unreachable"]
    result, _, verdict = done.stdout.partition("\nCannot tell: ")
    assert result.endswith("xprof --logdir 'my traces'\n")
    assert f"{closed} gave no trace" in verdict
    assert f"{agent.address}: recording" in done.stderr
    assert xbaton("inspect", "my traces", cwd=cluster.folder).stdout == result


@pytest.mark.parametrize("behind_agents", [False, True])
def test_working_idle_closed_and_busy_servers_each_get_a_status_and_a_next_step(
    cluster, jobs, behind_agents
):
    hosts = [jobs[0], cluster.job("--idle"), free_address(), jobs[1]]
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


def test_no_data_is_never_success(cluster):
    result = cluster.capture(cluster.job("--idle"), free_address())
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


def test_equal_and_unsafe_names_get_a_file_and_a_track_each(cluster, jobs):
    agents = [cluster.agent(name=name) for name in ("a/b", "a:b", "A_b", "../up", "same", "same")]
    result = cluster.capture(*jobs, *agents)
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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_open_ended_capture_stops_on_a_signal_and_keeps_its_data(cluster, jobs, number):
    capture = cluster.start_capture(cluster.agent(jobs[0]), jobs[1], duration="0")
    capture.wait_until_it_says("Ctrl-C to stop")
    recording_since = time.monotonic()
    wait_for(lambda: time.monotonic() - recording_since > 0.5)  # Long enough to hold a step.
    capture.process.send_signal(number)
    result = capture.result()
    assert (result.status, result.statuses) == (0, ["ok", "ok"])
    assert len(events_named(load(result.merged), "mark")) == 2


def test_an_open_ended_capture_ends_by_itself_at_its_cap_or_before_its_limit(cluster, jobs):
    capped = cluster.capture(jobs[0], "--cap", "500ms", duration="0")
    assert capped.status == 0
    assert "after 500 ms, which is --cap" in capped.manifest["warnings"][0]
    assert f"coordinator: {capped.manifest['warnings'][0]}" in load(capped.merged).warnings
    (cluster.folder / "o.yaml").write_text("max_session_duration_ms: 5s")
    limited = cluster.capture(cluster.agent(jobs[0]), "--options", "o.yaml", duration="0")
    assert limited.status == 0
    assert limited.manifest["stop_ns"] - limited.manifest["start_ns"] == 2.5e9


def test_stopping_before_the_start_cancels_and_never_takes_the_profiler(cluster, jobs):
    agent = cluster.agent(jobs[0])
    capture = cluster.start_capture(agent, jobs[1], "--delay", "9s")
    capture.wait_until_it_says(f"{jobs[1].address}: ready")
    capture.wait_until_it_says(f"{agent.address}: ready")
    assert not any(job.is_recording() for job in jobs)
    capture.process.send_signal(signal.SIGINT)
    result = capture.result()
    assert (result.status, result.manifest["state"], result.files) == (1, "cancelled", [])
    assert cluster.capture(agent).status == 0


def test_a_fixed_start_is_kept(cluster, jobs):
    agent, start_ns = cluster.agent(jobs[0]), time.time_ns() + 12 * 10**9
    (cluster.folder / "o.yaml").write_text(f"profiler_options: {{start_timestamp_ns: {start_ns}}}")
    result = cluster.capture(agent, jobs[1], "--options", "o.yaml")
    assert (result.status, result.manifest["start_ns"]) == (0, start_ns)
    for host in result.hosts:
        assert host["sources"][0]["start_ns"] >= start_ns - 2 * host["clock_bound_ns"]


def test_a_second_capture_is_one_new_run_and_leaves_the_first_alone(cluster, jobs):
    first = cluster.capture(jobs[0])
    before = {path: path.read_bytes() for path in cluster.out.rglob("*") if path.is_file()}
    second = cluster.capture(jobs[0], "--no-merge")
    assert {path: path.read_bytes() for path in before} == before
    ids = [first.manifest["id"], f"{first.manifest['id']}-merged", second.manifest["id"]]
    assert sorted(path.name for path in (cluster.out / "plugins/profile").iterdir()) == ids
    assert (second.status, second.manifest["merged"]) == (0, [])


def test_a_session_merges_later_to_the_same_file(cluster, jobs):
    result = cluster.capture(cluster.agent(jobs[0]), jobs[1], free_address())
    done = xbaton("merge", cluster.out, "-o", cluster.folder / "later.xplane.pb")
    assert (done.returncode, "unmeasured" in done.stderr) == (3, False)
    assert (cluster.folder / "later.xplane.pb").read_bytes() == result.merged.read_bytes()


def test_some_hosts_can_be_captured_and_fewer_merged(cluster, jobs):
    agents = [cluster.agent(job, name=f"w{n}") for n, job in enumerate(jobs)]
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


def test_fewer_sources_than_expected_is_partial_and_counters_do_not_count(cluster, jobs):
    result = cluster.capture(jobs[0], cluster.agent(), "--expect-sources", "2")
    assert (result.status, result.statuses) == (3, ["ok", "ok"])
    assert "2 traced processes expected, but only 1" in load(result.merged).errors[0]
    assert xbaton("merge", cluster.out, "-o", cluster.folder / "m.xplane.pb").returncode == 3


def test_repository_path_says_where_to_save(cluster, jobs):
    options = {
        "service_addresses": jobs[0].address,
        "profiler_options": {"duration_ms": 300, "repository_path": "here"},
    }
    (cluster.folder / "o.json").write_text(json.dumps(options))
    done = xbaton("capture", "--options", "o.json", "--json", cwd=cluster.folder)
    assert (cluster.folder / "here" / json.loads(done.stdout)["merged"][0]).is_file()
