"""A large session is armed on what the daemon has tracked, with no call to each agent before."""

from benchmarks.replaying import addresses_of, start_fleet, write_trace
from tests.support.processes import group_of
from tests.support.verdicts import without_analyses
from tests.support.waiting import wait_for


def test_every_host_is_accounted_for_although_some_changed_since_they_were_tracked(cluster, fake):
    fleet = start_fleet(cluster, "fleet", 64, write_trace(cluster.folder / "trace", 1000))
    server = fake(hold=True)
    dead, taken, joined = cluster.agent(), cluster.agent(server), cluster.agent(name="late")
    config = group_of(*addresses_of(fleet), dead, taken, joined)
    daemon = cluster.daemon(
        {**config, "agents": {"track_every": "8s"}}, without_analyses(cluster.folder)
    )
    cluster.start_capture(taken, duration="9m")
    server.recording.wait()
    wait_for(lambda: daemon.metric("xbaton_host_up") == 67)
    dead.process.kill()
    job = cluster.run("python", socket=joined.socket).wait_until_ready()
    joined.wait_for_sources()
    session_id = daemon.start(0)
    wait_for(lambda: job.tell("__import__('xbaton_agent').is_recording()") == "True")
    job.tell("None")  # Each answer takes a step, so the job has recorded one.
    daemon.http("POST", f"sessions/{session_id}/stop")
    *many, first, second, third = daemon.wait(session_id)["hosts"]
    assert {(host["status"], len(host["sources"])) for host in many} == {("ok", 1)}
    assert all(abs(host["clock_offset_ns"]) <= host["clock_bound_ns"] for host in many)
    assert (first["status"] in ("unreachable", "lost"), second["status"]) == (True, "busy")
    assert [(each["name"], each["status"]) for each in third["sources"]] == [("late", "ok")]

    *many, first, _, third = daemon.capture(0, since_ms="1m")["hosts"]
    assert {host["status"] for host in many} == {"ok"}
    assert first["status"] in ("unreachable", "lost")
    assert [each["key"].endswith("/history") for each in third["sources"]] == [True]
