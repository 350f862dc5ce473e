"""Groups with `per_job`: jobs come and go, and each is watched as if somebody had configured it."""

from types import SimpleNamespace

import pytest

from xbaton._daemon.config.requests import InvalidError
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.db import store
from xbaton._discovery.members import DiscoveryError
from xbaton._model.manifest import Summary
from xbaton_core.rpc.tenants import tenant_token

A, B = "all.ml.job.a", "all.vision.job.b"
ALL = {"kubernetes": {"namespace_selector": "xbaton/inject=true"}, "per_job": True}
TRIGGER = {"name": "watch", "group": "all", "cooldown": "1m", "alert_after": "30s"}
CONFIG = {"groups": {"all": ALL}, "triggers": [TRIGGER]}
EVERY_MINUTE = {"name": "often", "group": "all", "every": "1m"}
LOOK_UP_S = 6


def finding(kind, *sources):
    text = f"It is a {kind}."
    facts = {"kind": kind, "sources": sources, "cost_ms": 5000, "gain_ms": None, "steps": [7]}
    return {**facts, "where": [], "text": text, "advice": "Look."}


def run_two_jobs(world):
    world.platform.run("a", "w0", "w1")
    world.platform.run("b", "w2", "w3", namespace="vision")
    world.analyst.findings = [finding("hang", "w1")]


@pytest.fixture
def watching(world):
    run_two_jobs(world)
    world.start(**CONFIG)
    world.run_for(2)
    return world


def listing(world, scope=None):
    request = SimpleNamespace(scope=scope, query=SimpleNamespace(ended=100))
    return world.call(world.daemon.cluster.list_jobs(request))


def states(world, scope=None):
    return {job.group: job.state for job in listing(world, scope).jobs}


def nodes(world, scope=None):
    request = SimpleNamespace(scope=scope, query=SimpleNamespace(days=7))
    found = world.call(world.daemon.cluster.list_nodes(request)).nodes
    return [(each.node, each.jobs, each.kinds) for each in found]


def series(world, name):
    world.call(world.daemon.scraping.update())
    families = world.daemon.context.metrics.registry.collect()
    return [it.labels for each in families if each.name == f"xbaton_{name}" for it in each.samples]


def sessions(world, **wanted):
    return world.call(world.sessions.page(store.SessionFilter(**wanted), None, 99)).sessions


def alerts(world):
    return [(body["event"], body["group"]) for _, body in world.webhook.posts]


def test_jobs_become_groups_by_themselves(watching):
    watching.platform.run("c", "w4")
    watching.run_for(LOOK_UP_S)
    jobs = listing(watching).jobs
    assert [(it.group, it.tenant, it.gist.hosts, it.step_ms) for it in jobs] == [
        (A, "namespace/ml", 2, 100),
        ("all.ml.job.c", "namespace/ml", 1, 100),
        (B, "namespace/vision", 2, 100),
    ]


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


def test_one_jobs_cooldown_does_not_hide_anothers_hang(watching):
    watching.strike("hang", "w0", ago_s=5)
    watching.run_for(3)
    watching.strike("hang", "w2", ago_s=5)
    watching.run_for(30)
    assert alerts(watching) == [("incident.alert", A), ("incident.alert", B)]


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


def test_each_agent_is_sent_its_own_tenants_token_and_no_other(world):
    run_two_jobs(world)
    for name in "key", "shared":
        (world.folder / name).write_text(name)
    groups = {"all": ALL, "plain": world.group("w4")}
    world.start(groups=groups, agents={"tenant_key_file": "key", "token_file": "shared"})
    world.run_for(2)
    world.capture(group=A)
    world.capture(hosts=["w0", "w2", "w4"])
    assert [world.hosts[name].authorizations for name in ("w0", "w2", "w4")] == [
        {f"Bearer {tenant_token('key', 'namespace/ml')}"},
        {f"Bearer {tenant_token('key', 'namespace/vision')}"},
        {"Bearer shared"},
    ]


@pytest.mark.parametrize(
    ("scope", "visible"),
    [
        (Scope(tenants=("namespace/vision",)), {B}),
        (Scope(groups=(A,)), {A}),
        (Scope(groups=("all",), prefixes=("all.",)), {A, B}),
        (Scope(tenants=("user/ml",), prefixes=("ALL.", "a%.")), set()),
    ],
)
def test_a_scope_shows_the_same_jobs_and_sessions_before_and_after_their_end(
    watching, scope, visible
):
    for group in A, B:
        watching.capture(group=group)
    assert states(watching, scope).keys() == visible
    watching.platform.end("a")
    watching.platform.end("b")
    watching.run_for(700)
    assert states(watching, scope) == dict.fromkeys(visible, "ended")
    assert {each.group for each in sessions(watching, scope=scope)} == visible


def test_a_failing_look_up_names_nothing_of_anothers_to_a_limited_token(world):
    run_two_jobs(world)
    others = {
        "secret": {"kubernetes": {"namespace": "vision"}, "per_job": True},
        "secret-too": {"slurm": {}, "per_job": True},
    }
    world.start(groups={"all": ALL}, schedules=[EVERY_MINUTE])
    world.run_for(2)
    world.platform.error = DiscoveryError("the pods of the namespace secret cannot be listed")
    world.configure(groups={"all": ALL, **others})
    world.run_for(70)
    scope, views = Scope(tenants=("namespace/ml",)), world.daemon.views
    shown = [
        listing(world, scope),
        world.call(views.health(scope)),
        world.call(views.ranks(A)),
        world.call(views.live(A)),
        world.firings("often.ml.job.a"),
        world.capture(group=A),
    ]
    assert [each for each in shown if "secret" in repr(each)] == []
    assert [each for each in shown if "cannot be looked up" not in repr(each)] == []


def test_a_job_with_an_earlier_ones_name_does_not_show_that_tenants_finding(watching):
    """As when Slurm's ids start over."""
    slow = [finding("slow_rank", "w1")]
    watching.analyst.summary = Summary(verdict="straggler", headline="Slow.", findings=slow)
    watching.capture(group=A)
    watching.platform.run("a", "w4", tenant="user/bob")
    watching.run_for(LOOK_UP_S)
    (job,) = listing(watching, Scope(tenants=("user/bob",))).jobs
    assert (job.group, job.last_finding) == (A, None)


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
