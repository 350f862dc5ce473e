"""Waiting for a step that the user has named, with no I/O and no clock."""

import pytest

from tests.unit.orchestrator.test_machine import T0, Story
from xbaton._model.manifest import Policy
from xbaton._session import events as ev
from xbaton._session.timing import MS, S


def follow(story, step_at, step_ns):
    """Answer for a job whose step at each time is known, until it is armed or the session ends."""
    while story.session.start_ns is None and not story.session.is_finished:
        for order in story.tick():
            assert isinstance(order, ev.Prepare)
            step = step_at(story.now_ns - T0)
            story.tell(story.prepared(order.address, step=step, step_ns=step_ns))
    return story.session.manifest()


def waiting_for(step, **timing):
    return Story("a:1", "b:1", policy=Policy(steps=5, first_step=step), duration_ms=0, **timing)


@pytest.mark.parametrize("step_ms", [1, 20, 1000, 60_000])
def test_hosts_are_armed_shortly_before_the_step_whatever_the_pace(step_ms):
    step_ns = step_ms * MS
    wanted = 7 + 600 * S // step_ns
    manifest = follow(waiting_for(wanted, cap_ms=10**6), lambda ns: 7 + ns // step_ns, step_ns)
    ahead_ns = T0 + 600 * S - manifest.start_ns
    assert manifest.first_step == wanted
    assert S < ahead_ns < max(12 * S, 4 * step_ns)
    assert all(manifest.start_ns - host.clock_before.taken_ns < S for host in manifest.hosts)


def test_a_step_that_has_begun_is_refused_at_once():
    story = waiting_for(100)
    manifest = follow(story, lambda _: 100, 10 * MS)
    assert (manifest.state, story.now_ns) == ("failed", T0)
    assert manifest.errors == ["the job is at step 100 already, so step 100 cannot be recorded"]


@pytest.mark.parametrize(("wait_ms", "waited"), [(0, "60 s"), (90_000, "90 s")])
def test_a_job_that_stands_still_is_given_up_on_and_never_armed(wait_ms, waited):
    manifest = follow(waiting_for(5000, wait_ms=wait_ms), lambda _: 40, 10 * MS)
    assert (manifest.state, manifest.start_ns) == ("failed", None)
    assert manifest.errors[0].startswith(f"the job got only to step 40 in {waited}, ")


def test_stopping_during_the_wait_cancels():
    story = waiting_for(5000)
    for order in story.tick():
        story.tell(story.prepared(order.address, step=40, step_ns=10 * MS))
    story.tell(ev.StopRequested())
    assert story.session.manifest().state == "cancelled"
