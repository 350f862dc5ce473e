"""A finding is charged to its pod and node: as an Event, a count and a metric."""

import pytest

from tests.sim.harness.jobs import (
    CONFIG,
    A,
    B,
    alerts,
    finding,
    listing,
    nodes,
    run_two_jobs,
    series,
)
from xbaton._daemon.config.scope import Scope
from xbaton._discovery.members import DiscoveryError
from xbaton._model.manifest import Summary


def test_a_hang_names_its_pod_in_the_session_the_event_the_alert_and_the_metrics(watching):
    watching.strike("hang", "w0", "w1", ago_s=5)
    watching.run_for(30)
    (session,), (event,), ((_, alert),) = (
        watching.all_sessions(),
        watching.platform.events,
        watching.webhook.posts,
    )
    assert (session.group, session.tenant, session.trigger) == (A, "namespace/ml", "watch")
    assert (event.pod, event.pod_uid, event.node) == ("a-1", "uid-a-1", "node-w1")
    assert (event.namespace, event.reason) == ("ml", "XbatonHang")
    assert event.message.startswith("On node node-w1: No step for ")
    assert event.message.endswith(session.id)
    assert alert["text"].endswith("At fault: pod ml/a-1 on node node-w1.")
    assert alert["culprits"] == [{"name": "w1", "pod": "a-1", "namespace": "ml", "node": "node-w1"}]
    assert series(watching, "group_fault") == [
        {"group": A, "kind": "hang", "namespace": "ml", "pod": "a-1", "node": "node-w1"}
    ]
    hung, healthy = listing(watching).jobs
    assert (hung.state, hung.last_finding.session) == ("hang", session.id)
    assert (healthy.state, healthy.last_finding) == ("running", None)
    watching.heal()
    watching.run_for(5)
    assert series(watching, "group_fault") == []
    assert listing(watching).jobs[0].last_finding.kind == "stall"
    assert len(watching.platform.events) == 1


def test_a_pause_that_alerts_nobody_is_no_event_and_counts_against_no_node(watching):
    watching.strike("hang", "w0", "w1", ago_s=5)
    watching.run_for(5)
    watching.heal()
    watching.run_for(60)
    assert len(watching.all_sessions()) == 1
    assert (watching.platform.events, nodes(watching)) == ([], [])


def test_a_hang_that_blames_nobody_says_so_and_counts_against_no_node(watching):
    watching.analyst.findings = [finding("hang")]
    watching.strike("hang", "w0", "w1", ago_s=5)
    watching.run_for(30)
    (event,) = watching.platform.events
    assert (event.pod, event.node) == ("a-0", None)
    assert event.message.startswith("No pod in particular is blamed.")
    (fault,) = series(watching, "group_fault")
    assert (fault["namespace"], fault["pod"], fault["node"]) == ("ml", "", "")
    assert nodes(watching) == []


def test_a_node_that_two_jobs_blame_comes_first_and_stays_when_their_sessions_go(watching):
    watching.platform.run("a", "w0", "w1", nodes=["good", "bad"])
    watching.platform.run("b", "w2", "w3", namespace="vision", nodes=["bad", "fine"])
    for group, source in (A, "w0"), (A, "w0"), (A, "w0"), (A, "w1"), (B, "w2"):
        slow = [finding("slow_rank", source), finding("slow_stage", "w0", "w3")]
        watching.analyst.summary = Summary(verdict="straggler", headline="Slow.", findings=slow)
        watching.call(watching.sessions.delete(watching.capture(group=group).id))
    assert nodes(watching) == [("bad", 2, {"slow_rank": 2}), ("good", 1, {"slow_rank": 3})]
    assert nodes(watching, Scope(tenants=("namespace/vision",))) == [("bad", 1, {"slow_rank": 1})]
    assert series(watching, "node_jobs_blamed") == [{"node": "bad"}, {"node": "good"}]


def test_gathering_a_session_again_repeats_no_event_and_no_count(watching):
    slow = [finding("slow_rank", "w1"), finding("slow_stage", "w0")]
    watching.analyst.summary = Summary(verdict="straggler", headline="Slow.", findings=slow)
    session = watching.capture(group=A)
    watching.call(watching.sessions.gather_again(session.id, merge=True, merge_only=()))
    watching.wait_until_closed()
    assert [each.reason for each in watching.platform.events] == [
        "XbatonSlowRank",
        "XbatonSlowStage",
    ]
    assert nodes(watching) == [("node-w1", 1, {"slow_rank": 1})]


def test_two_findings_of_a_kind_on_one_node_are_two_events_and_one_count(watching):
    watching.platform.run("a", "w0", "w1", nodes=["both", "both"])
    slow = [finding("slow_device", "w0"), finding("slow_device", "w1")]
    watching.analyst.summary = Summary(verdict="straggler", headline="Slow.", findings=slow)
    watching.capture(group=A)
    assert [each.pod for each in watching.platform.events] == ["a-0", "a-1"]
    assert nodes(watching) == [("both", 1, {"slow_device": 1})]


def test_a_jobs_memory_leak_counts_against_no_node(watching):
    watching.analyst.findings = [finding("memory_growth", "w0", "w1")]
    watching.capture(0, group=A, since_ms="1m")
    assert [each.pod for each in watching.platform.events] == ["a-0", "a-1"]
    assert nodes(watching) == []


def test_a_death_that_blames_nobody_keeps_its_namespace_after_the_jobs_end(watching):
    watching.analyst.findings = [finding("died")]
    watching.strike("died", "w1")
    watching.run_for(5)
    watching.platform.end("a")
    watching.run_for(30)
    assert [each["namespace"] for each in series(watching, "group_fault")] == ["ml"]


@pytest.mark.parametrize("error", [DiscoveryError("no permission"), RuntimeError("a client's bug")])
def test_an_event_that_is_refused_does_not_keep_the_alert_back(watching, error):
    async def refuse(events):
        raise error

    watching.daemon.context.post_events = refuse
    watching.strike("hang", "w0", ago_s=5)
    watching.run_for(30)
    assert alerts(watching) == [("incident.alert", A)]
    assert watching.metric("failures_total", what="event") == 1


def test_events_can_be_switched_off(world):
    run_two_jobs(world)
    world.start(**CONFIG, kubernetes_events=False)
    world.strike("hang", "w0", ago_s=5)
    world.run_for(30)
    assert (len(world.webhook.posts), world.platform.events) == (1, [])
