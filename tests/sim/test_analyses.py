"""Each ended session is analysed, and nothing waits for that."""

import pytest

from xbaton._daemon.metrics import Metrics
from xbaton._daemon.sessions.service import ConflictError, NotFoundError
from xbaton._engine.analysing import AnalysisError
from xbaton._model.manifest import Manifest, Summary

LONG_S = 500


def report(world, session_id):
    return world.call(world.sessions.report(session_id))


def gather(world, session_id):
    world.call(world.sessions.gather_again(session_id, merge=True, merge_only=()))


def test_an_analysis_under_way_yields_to_everything(world):
    world.analyst.takes_s = LONG_S
    world.start()
    manifest = world.wait(session_id := world.submit())
    world.run_until(lambda: world.analyst.running)
    assert (manifest.summary, (world.data / manifest.merged[0]).exists()) == (None, True)
    world.call(world.sessions.pin(session_id, True))
    with pytest.raises(ConflictError, match="pinned"):
        world.call(world.sessions.delete(session_id))
    with pytest.raises(ConflictError, match="being analysed"):
        report(world, session_id)
    world.call(world.sessions.pin(session_id, False))

    gather(world, session_id)
    world.run_until(lambda: world.analyst.running)
    world.call(world.sessions.delete(session_id))
    assert (world.analyst.running, len(world.webhook.posts)) == ([], 2)
    assert world.metric("failures_total", what="analysis") == 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"takes_s": LONG_S}, "longer than limits.max_analysis, 2 s"),
        ({"error": AnalysisError("its process failed")}, "its process failed"),
    ],
)
def test_a_failed_analysis_is_explained_and_counted_and_gather_tries_again(world, fault, cause):
    vars(world.analyst).update(fault)
    world.start(limits={"max_analysis": "2s"})
    manifest = world.capture()
    assert (manifest.state, manifest.summary) == ("complete", None)
    with pytest.raises(NotFoundError, match=cause):
        report(world, manifest.id)
    assert world.metric("failures_total", what="analysis") == 1
    world.analyst.takes_s, world.analyst.error = 0, None
    gather(world, manifest.id)
    world.wait_until_closed()
    assert world.get(manifest.id).summary == world.analyst.summary


@pytest.mark.parametrize(
    ("ending", "times", "is_redone"),
    [("crash", 2, True), ("crash", 3, False), ("shut_down", 3, True)],
)
def test_an_analysis_is_redone_after_a_restart_unless_it_keeps_crashing_the_daemon(
    world, ending, times, is_redone
):
    world.analyst.takes_s = LONG_S
    world.start()
    session_id = world.submit()
    for _ in range(times):
        world.run_until(lambda: world.analyst.running)
        getattr(world, ending)()
        world.start()
    world.analyst.takes_s = 0
    world.wait_until_closed()
    assert bool(world.get(session_id).summary) == is_redone


def test_only_two_analyses_run_at_once(world):
    world.analyst.takes_s = LONG_S
    world.start()
    for session_id in [world.submit(hosts=[name]) for name in ("w0", "w1", "w2")]:
        world.wait(session_id)
    world.run_for(1)
    assert len(world.analyst.running) == 2


def test_step_metrics_follow_the_newest_session_and_only_what_is_configured():
    metrics = Metrics()

    def count(session_id, verdict, step_ms, group="g"):
        summary = Summary(verdict=verdict, headline="", step_ms=step_ms)
        metrics.count_verdict(Manifest(id=session_id, group=group, schedule="s"), summary)

    def shown():
        names = "xbaton_step_seconds", "xbaton_straggler_excess_seconds"
        labels = {"group": "g", "schedule": "s"}
        return [metrics.registry.get_sample_value(name, labels) for name in names]

    count("2", "healthy", 20)
    count("1", "healthy", 10)
    assert shown() == [0.02, 0]
    count("3", "unknown", 30)
    metrics.keep_latest_of(["g"], ["s"])
    assert shown() == [0.03, None]
    metrics.keep_latest_of(["g"], [])
    assert shown() == [None, None]
