"""Groups with `per_job`: jobs come and go, and each is watched as if somebody had configured it."""

import pytest

from tests.sim.harness.jobs import (
    CONFIG,
    EVERY_MINUTE,
    LOOK_UP_S,
    A,
    B,
    alerts,
    finding,
    listing,
    run_two_jobs,
    series,
    sessions,
    states,
)
from xbaton._daemon.config.requests import InvalidError
from xbaton._discovery.members import DiscoveryError


def test_jobs_become_groups_by_themselves(watching):
    watching.platform.run("c", "w4")
    watching.run_for(LOOK_UP_S)
    jobs = listing(watching).jobs
    assert [(it.group, it.tenant, it.gist.hosts, it.step_ms) for it in jobs] == [
        (A, "namespace/ml", 2, 100),
        ("all.ml.job.c", "namespace/ml", 1, 100),
        (B, "namespace/vision", 2, 100),
    ]


def test_one_jobs_cooldown_does_not_hide_anothers_hang(watching):
    watching.strike("hang", "w0", ago_s=5)
    watching.run_for(3)
    watching.strike("hang", "w2", ago_s=5)
    watching.run_for(30)
    assert alerts(watching) == [("incident.alert", A), ("incident.alert", B)]


def test_an_ended_job_is_listed_with_its_sessions_and_leaves_nothing_else_behind(world):
    run_two_jobs(world)
    world.start(**CONFIG, schedules=[EVERY_MINUTE])
    world.run_for(130)
    world.platform.end("a")
    world.run_for(LOOK_UP_S)
    before = sessions(world, group=A)
    assert states(world) == {B: "running", A: "ended"}
    assert [view.name for view in world.call(world.daemon.views.health())] == [B]
    world.run_for(700)
    assert list(world.daemon.context.groups.members) == [B]
    assert not world.hosts["w0"].followers
    assert world.firings("often.ml.job.a") == []
    assert world.metric("firings_total", schedule="often", outcome="skipped") == 0
    assert {each["group"] for each in series(world, "group_owned")} == {B}
    assert listing(world).jobs[1].step_ms == 100
    assert len(before) >= 2
    assert sessions(world, group=A) == before


def test_each_job_has_its_own_copy_of_a_schedule(world):
    run_two_jobs(world)
    world.start(**CONFIG, schedules=[EVERY_MINUTE])
    world.run_for(65)
    found = sessions(world, schedule="often", schedule_has_jobs=True)
    assert sorted((each.schedule, each.group, each.state) for each in found) == [
        ("often.ml.job.a", A, "complete"),
        ("often.vision.job.b", B, "complete"),
    ]
    assert world.metric("firings_total", schedule="often", outcome="fired") == 2


def test_a_restarted_and_resized_job_stays_one_job(watching):
    seen_ns = listing(watching).jobs[0].seen_ns
    for away_s in LOOK_UP_S, 900:
        watching.platform.end("a")
        watching.run_for(away_s)
        watching.platform.run("a", "w4")
        watching.run_for(LOOK_UP_S)
        job, _ = listing(watching).jobs
        assert (job.group, job.state, job.seen_ns, job.ended_ns) == (A, "running", seen_ns, None)
    assert [host.pod for host in watching.capture(group=A).hosts] == ["a-0"]


def test_a_session_of_a_job_that_has_just_ended_fails_and_says_so(watching):
    watching.platform.end("a")
    manifest = watching.capture(group=A)
    assert (manifest.state, manifest.errors) == ("failed", ["the job has ended"])


def test_a_crash_is_diagnosed_even_if_a_look_up_misses_the_job_before_its_agent_reports(watching):
    watching.analyst.findings = [finding("died", "w1")]
    watching.platform.end("a")
    watching.run_until(lambda: watching.logged("A job has ended"))
    watching.run_for(1)
    watching.strike("died", "w1")
    watching.run_for(20)
    assert alerts(watching) == [("incident.alert", A)]
    assert [each.pod for each in watching.platform.events] == ["a-1"]
    assert not watching.hosts["w1"].followers


def test_a_death_is_announced_even_if_the_job_is_gone_before_the_database_is_back(watching):
    watching.database.is_down = True
    watching.strike("died", "w1")
    watching.run_for(2)
    watching.platform.end("a")
    watching.run_for(30)
    watching.database.is_down = False
    watching.run_for(20)
    (session,) = watching.all_sessions()
    assert (session.state, session.errors) == ("failed", ["the job has ended"])
    assert alerts(watching) == [("incident.alert", A)]


def test_a_job_that_queues_is_no_blind_spot_but_one_whose_agent_is_down_is(watching):
    watching.platform.queue("a")
    watching.hosts["w2"].is_up = False
    watching.hosts["w2"].report_now()
    watching.run_for(30)
    watching.call(watching.daemon.scraping.update())
    assert states(watching)[A] == "waiting"
    assert [watching.metric("group_hosts_unwatched", group=each) for each in (A, B)] == [0, 1]
    (warning,) = watching.call(watching.daemon.views.blind_spots(None))
    assert warning.startswith(f"trigger watch of {B} does not watch 1 of 2 hosts")


def test_a_request_for_the_parent_is_told_to_name_a_job(watching):
    with pytest.raises(InvalidError, match=f"name one of its jobs, such as {A}"):
        watching.submit(group="all")


def test_a_failing_look_up_ends_no_job_and_is_said_everywhere(watching):
    watching.platform.error = DiscoveryError("Kubernetes is down")
    watching.run_for(900)
    assert states(watching) == {A: "unknown", B: "unknown"}
    assert listing(watching).warnings == ["the jobs of all cannot be looked up: Kubernetes is down"]
    views = watching.call(watching.daemon.views.health())
    assert [(it.name, it.parent) for it in views if it.error] == [
        ("all", None),
        (A, "all"),
        (B, "all"),
    ]
    assert series(watching, "group_lookup_ok") == [{"group": "all"}]
    assert watching.metric("group_lookup_ok", group="all") == 0
    watching.platform.error = None
    watching.run_for(LOOK_UP_S)
    assert states(watching) == {A: "running", B: "running"}


def test_a_restart_repeats_no_diagnosis_even_if_its_first_look_ups_fail(watching):
    watching.strike("hang", "w0", "w1", ago_s=5)
    watching.run_for(5)
    watching.crash()
    watching.platform.end("b")
    watching.platform.error = DiscoveryError("Kubernetes is down")
    watching.start()
    watching.run_for(10)
    watching.platform.error = None
    watching.run_for(40)
    assert len(watching.all_sessions()) == 1
    assert alerts(watching) == [("incident.alert", A)]
    assert states(watching) == {A: "hang", B: "ended"}


def test_a_job_that_takes_over_an_address_does_not_inherit_the_last_ones_death(watching):
    watching.analyst.findings = [finding("died", "w1")]
    watching.strike("died", "w1")
    watching.run_for(2)
    watching.hosts["w1"].is_up = False
    watching.hosts["w1"].report_now()
    watching.run_for(2)
    watching.platform.end("a")
    watching.platform.run("c", "w1")
    watching.run_for(30)
    assert [each.group for each in watching.all_sessions()] == [A]


def test_an_address_that_two_jobs_claim_is_watched_for_neither(watching):
    watching.platform.run("b", "w1", "w2", namespace="vision")
    watching.run_for(LOOK_UP_S)
    manifest = watching.capture(group=B)
    assert [host.status for host in manifest.hosts] == ["unreachable", "ok"]
    assert "another job's agent has the address" in manifest.hosts[0].errors[0]
    assert not watching.hosts["w1"].followers


def test_replicas_share_the_jobs_and_one_takes_over_anothers_hang(replicas):
    run_two_jobs(replicas)
    pair = replicas.join(**CONFIG), replicas.join(**CONFIG)

    def owned():
        return [{A, B} & set(filter(each.daemon.context.share.owns, (A, B))) for each in pair]

    replicas.run_until(lambda: all(owned()))
    replicas.run_for(10)
    assert states(replicas) == {A: "running", B: "running"}
    replicas.strike("hang", "w0", "w1", ago_s=5)
    replicas.run_for(5)
    replicas.kill(pair[A in owned()[1]])
    replicas.run_for(40)
    assert len(replicas.all_sessions()) == 1
    assert alerts(replicas) == [("incident.alert", A)]
    assert [each.pod for each in replicas.platform.events] == ["a-1"]
