"""Replicas share the groups, and whatever strikes one of them, nothing is lost or done twice."""

from itertools import pairwise

import pytest

from tests.sim.test_triggers import causes, events, finding
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions.service import QueueFullError


@pytest.fixture
def pair(replicas):
    """Two replicas. The first leads and owns `left`, and the second `right`. Both have w1."""
    groups = {"left": replicas.group("w0", "w1"), "right": replicas.group("w1", "w2")}
    replicas.configure(groups=groups)
    first = replicas.join(groups={"left": groups["left"]})
    second = replicas.join()
    first.configure(groups=groups)
    replicas.run_for(2)
    assert (first.leads, first.groups, second.groups) == (True, {"left"}, {"right"})
    return first, second


def submit(replicas, group, duration="1s"):
    body = {"group": group, "profiler_options": {"duration_ms": duration}}
    pending = replicas.daemon.context.admit(body, "me")
    session_id = replicas.call(replicas.sessions.submit(pending)).id
    replicas.run_for(0.01)
    return session_id


def one_group_for_each_host(replicas, count):
    return {f"g{number}": replicas.group(f"w{number}") for number in range(count)}


def every_2s(group):
    options = {"profiler_options": {"duration_ms": 100}, "merge": False}
    return {"name": group, "group": group, "every": "2s", "options": options}


def watch(replicas, *groups):
    replicas.analyst.findings = [finding("hang")]
    triggers = [{"name": each, "group": each, "alert_after": "3s"} for each in groups]
    replicas.configure(triggers=triggers)


def events_of(replicas):
    return [body["event"] for _, body in replicas.webhook.posts]


def assert_every_slot_fired_once(replicas, schedule):
    firings = replicas.firings(schedule)
    assert {b.slot_ns - a.slot_ns for a, b in pairwise(firings)} == {2 * 10**9}
    assert [each.skipped for each in firings if each.skipped] == []
    ids = [each.id for each in replicas.all_sessions() if each.schedule == schedule]
    assert ids == [each.session_id for each in firings]


def test_each_replica_watches_and_fires_only_its_share_and_takes_more_when_one_dies(replicas):
    groups = one_group_for_each_host(replicas, 4)
    replicas.configure(groups=groups, schedules=list(map(every_2s, groups)))
    first, second = replicas.join(), replicas.join()
    replicas.run_for(5)
    assert (len(first.groups), first.groups | second.groups) == (2, groups.keys())
    assert [len(replicas.hosts[f"w{number}"].followers) for number in range(4)] == [1] * 4
    fired = replicas.through(second).metric
    assert {each for each in groups if fired("firings_total", schedule=each, outcome="fired")} == (
        second.groups
    )
    replicas.wait_until_recording(replicas.run_until(lambda: list(first.daemon.queue.runs))[0])
    replicas.kill(first)
    replicas.run_for(3.5)
    assert (second.leads, second.groups) == (True, groups.keys())
    for name in groups:
        assert_every_slot_fired_once(replicas, name)
    assert {each.state for each in replicas.all_sessions()} == {"complete"}


def test_sessions_that_share_a_host_take_turns_in_order_whoever_runs_them(replicas, pair):
    first, second = pair
    ids = [submit(replicas.through(first), "right"), submit(replicas.through(second), "left")]
    ids += [submit(replicas, "right"), replicas.submit(hosts=["w2"]), submit(replicas, "left")]
    elsewhere = replicas.submit(hosts=["w3"])
    replicas.run_for(0.3)
    assert [first.runs(each) for each in ids] == [False, True, False, True, True]
    assert replicas.wait(elsewhere).start_ns < replicas.wait(ids[0]).stop_ns
    done = list(map(replicas.wait, ids))
    assert {each.state for each in done} == {"complete"}
    for earlier, later in (0, 1), (1, 2), (2, 3), (2, 4):
        assert done[earlier].stop_ns < done[later].start_ns


def test_a_dead_replicas_session_keeps_its_hosts_until_another_has_finished_it(replicas, pair):
    first, second = pair
    replicas.wait_until_recording(running := submit(replicas, "right", "3s"))
    waiting = submit(replicas.through(first), "left")
    replicas.kill(second)
    earlier, later = replicas.wait(running), replicas.wait(waiting)
    assert (earlier.state, later.state) == ("complete", "complete")
    assert earlier.stop_ns < later.start_ns


@pytest.mark.parametrize("what", [{"duration": "1s"}, {"duration": 0, "since_ms": "1m"}])
def test_a_session_whose_replica_died_before_arming_any_host_starts_anew(replicas, what):
    first, _ = replicas.join(), replicas.join()
    replicas.at("link.arm", lambda: setattr(first.process, "is_alive", False))
    session_id = replicas.submit(**what)
    replicas.run_until(lambda: not first.process.is_alive)
    replicas.run_for(0.5)
    replicas.kill(first)
    manifest = replicas.wait(session_id)
    assert (manifest.state, manifest.errors, len(manifest.stored_sources)) == ("complete", [], 2)
    assert len(replicas.logged("starts anew")) == 1


def test_a_schedule_skips_a_slot_for_another_replicas_session(replicas, pair):
    first, _ = pair
    replicas.wait_until_recording(running := submit(replicas, "right", 0))
    assert replicas.run_until(lambda: first.daemon.queue.is_capturing("w1:7000"))
    first.configure(schedules=[every_2s("left")])
    (firing,) = replicas.run_until(lambda: replicas.firings("left"))
    assert running in firing.skipped


def test_a_group_does_not_move_for_balance_during_a_session_or_an_incident(replicas):
    replicas.configure(groups=one_group_for_each_host(replicas, 2))
    watch(replicas, "g0")
    first = replicas.join()
    replicas.run_for(1)
    replicas.strike("hang", "w0", ago_s=5)
    replicas.wait_until_recording(running := submit(replicas, "g1", 0))
    second = replicas.join()
    replicas.run_for(2)
    assert (first.groups, first.runs(running)) == ({"g0", "g1"}, True)
    replicas.stop(running)
    replicas.run_until(lambda: second.groups)
    assert (second.groups, replicas.wait(running).state) == ({"g1"}, "complete")
    replicas.run_until(lambda: len(replicas.hosts["w1"].followers) == 2)  # No gap between owners.
    assert [each for each in events_of(replicas) if each != "session.ended"] == ["incident.alert"]


@pytest.mark.parametrize("after_s", [0.1, 1, 4])
def test_an_open_incident_passes_to_the_next_owner_with_one_session_and_one_alert(
    replicas, after_s
):
    watch(replicas, "train")
    first, _ = replicas.join(), replicas.join()
    replicas.run_for(0.5)
    replicas.strike("hang", ago_s=1)
    replicas.run_for(after_s)
    replicas.kill(first)
    replicas.run_for(5 - after_s)
    replicas.heal()
    replicas.run_for(2)
    assert causes(replicas) == ["hang"]
    assert events(replicas) == [("incident.alert", "hang"), ("incident.ended", "stall")]
    assert replicas.webhook.posts[0][1]["finding"] == finding("hang")


def test_a_hang_is_not_said_to_have_ended_before_its_new_owner_has_heard_the_hosts(replicas):
    watch(replicas, "train")
    first = replicas.join()
    replicas.strike("hang", ago_s=5)
    replicas.run_until(lambda: events(replicas))
    replicas.run_for(0.1)
    replicas.kill(first)
    replicas.run_for(400)
    replicas.join()
    replicas.run_for(1)
    assert (causes(replicas), events(replicas)) == (["hang"], [("incident.alert", "hang")])


def test_diagnoses_count_towards_the_limit_whoever_runs_them(replicas, pair):
    first, second = pair
    first.configure(limits={"max_queued": 1})
    replicas.hosts["w2"].holds_export = True
    pending = second.daemon.context.admit({"group": "right", "since_ms": "1m"}, "me")
    replicas.call(second.daemon.sessions.submit(pending))
    replicas.run_for(1.5)
    with pytest.raises(QueueFullError):
        replicas.through(first).submit(0, hosts=["w3"], since_ms="1m")


def test_a_replica_that_was_cut_off_neither_fires_nor_alerts_when_it_is_back(replicas):
    watch(replicas, "train")
    replicas.configure(schedules=[every_2s("train") | {"every": "10s"}])
    first, second = replicas.join(), replicas.join()
    replicas.run_for(0.5)
    replicas.strike("hang", ago_s=1)
    replicas.run_for(2)
    replicas.cut_off(first)
    replicas.run_for(2)
    assert (first.groups, second.groups) == ({"train"}, {"train"})
    first.database.is_connected.set()
    replicas.run_for(1)
    assert (first.groups, first.leads, second.groups) == (set(), False, {"train"})
    assert sorted(causes(replicas)) == ["capture", "hang"]
    assert sorted(events_of(replicas)) == ["incident.alert", "session.ended"]


def test_a_replica_cannot_write_for_a_group_that_another_owns(replicas, pair):
    with pytest.raises(DatabaseError, match="does not own the group right"):
        replicas.call(pair[0].database.run_as_owner("right", store.try_writing))


def test_a_reload_that_reaches_one_replica_first_moves_groups_and_loses_no_firing(replicas):
    old = {"groups": {"a": replicas.group("w0")}, "schedules": [every_2s("a")]}
    new = {"groups": {"b": replicas.group("w1")}, "schedules": [every_2s("b")]}
    first, second = replicas.join(**old), replicas.join(**old)
    first.configure(**new)
    replicas.run_for(4.5)
    assert (first.groups, second.groups) == ({"b"}, {"a"})
    assert replicas.wait(submit(replicas, "a")).state == "complete"
    replicas.run_for(2)
    assert_every_slot_fired_once(replicas, "b")
    assert replicas.firings("a")[0].slot_ns < replicas.firings("b")[1].slot_ns
    second.configure(**new)
    replicas.run_until(lambda: not replicas.firings("a"))
    assert replicas.firings("b")


def test_a_schedule_that_two_replicas_have_on_different_groups_fires_once(replicas):
    for name, host in ("a", "w0"), ("b", "w1"):
        schedule = every_2s(name) | {"name": "s"}
        replicas.join(groups={name: replicas.group(host)}, schedules=[schedule])
    replicas.run_for(5)
    assert_every_slot_fired_once(replicas, "s")
    assert not replicas.logged("cannot fire")


def test_the_leader_ends_a_session_whose_group_no_replica_has(replicas):
    leader = replicas.join(groups={})
    other = replicas.join()
    replicas.wait_until_recording(running := replicas.submit("2s"))
    replicas.kill(other)
    assert replicas.through(leader).wait(running).state == "complete"


def test_a_replica_that_must_drain_passes_on_all_but_the_session_that_it_must_finish(replicas):
    groups = {"bare": replicas.group("bare"), "train": replicas.group("w0", "w1")}
    replicas.configure(groups=groups)
    first = replicas.join()
    replicas.wait_until_recording(running := submit(replicas, "bare", "3s"))
    waiting = submit(replicas, "bare")
    second = replicas.join()
    first.daemon.exit_requested.set()
    replicas.run_for(1)
    assert (second.leads, second.groups) == (True, groups.keys())
    assert (first.runs(running), second.runs(waiting)) == (True, True)
    replicas.terminate(first)
    assert [replicas.wait(each).state for each in (running, waiting)] == ["complete"] * 2


def test_after_an_outage_of_the_database_the_work_is_shared_again(replicas, pair):
    replicas.wait_until_recording(running := submit(replicas, "right"))
    replicas.set_database_down(True)
    replicas.run_for(3)
    left, right = replicas.call(pair[1].daemon.views.health())
    assert ({host.status for host in right.hosts}, right.error) == ({"ok"}, None)
    assert ({host.status for host in left.hosts}, bool(left.error)) == ({None}, True)
    replicas.set_database_down(False)
    assert replicas.wait(running).state == "complete"
    replicas.run_until(lambda: [len(each.groups) for each in pair] == [1, 1])


def test_beside_an_older_leader_a_replica_runs_nothing_but_still_knows_every_group(replicas):
    replicas.set_older_leader(True)
    replica = replicas.join(schedules=[every_2s("train")])
    session_id = replicas.submit()
    replicas.run_for(3)
    assert [(each.id, each.state) for each in replicas.all_sessions()] == [(session_id, "pending")]
    assert len(replicas.call(replica.daemon.views.ranks("train")).ranks) == 2
    replicas.set_older_leader(False)
    assert replicas.wait(session_id).state == "complete"
    with pytest.raises(AssertionError, match="keeps it from leading"):
        replicas.set_older_leader(True)


def test_any_replica_tells_of_any_group_or_says_that_it_cannot(replicas, pair):
    first, second = pair
    views = first.daemon.views
    first.configure(triggers=[{"name": "watch", "group": "right"}])
    replicas.hosts["w2"].step_ms = 250
    replicas.hosts["w1"].is_up = False
    replicas.run_for(7)
    _, right = replicas.call(views.health())
    assert [host.status for host in right.hosts] == ["unreachable", "ok"]
    assert [rank.step_ms for rank in replicas.call(views.ranks("right")).ranks] == [250]
    (warning,) = replicas.call(views.blind_spots(None))
    assert "does not watch 1 of 2 hosts, such as w1:7000" in warning

    second.database.is_connected.clear()
    table = replicas.call(views.ranks("right"))
    assert (table.ranks, len(table.unwatched)) == ([], 2)
    assert "does not answer" in table.warnings[0]
    left, right = replicas.call(views.health())
    assert (left.hosts[0].status, right.hosts[1].status) == ("ok", None)
    assert right.error == table.warnings[0]


def test_the_leader_alone_applies_retention_to_every_replicas_sessions(replicas, pair):
    for replica in pair:
        replica.configure(retention={"max_count": 1})
    ids = [replicas.wait(submit(replicas, "right")).id for _ in range(2)]
    replicas.run_for(1)
    assert [replicas.get(each).expired for each in ids] == [True, False]
    assert len(replicas.logged("Retention removed")) == 1
