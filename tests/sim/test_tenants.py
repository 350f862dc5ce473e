"""Each team sees only its own jobs, and each agent is sent only its own team's token."""

import pytest

from tests.sim.harness.jobs import (
    ALL,
    EVERY_MINUTE,
    LOOK_UP_S,
    A,
    B,
    finding,
    listing,
    run_two_jobs,
    sessions,
    states,
)
from xbaton._daemon.config.scope import Scope
from xbaton._discovery.members import DiscoveryError
from xbaton._model.manifest import Summary
from xbaton_core.rpc.tenants import tenant_token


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
