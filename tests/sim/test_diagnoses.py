"""A diagnosis is an ordinary session that shares its hosts; and each group's step time is kept."""

import pytest

from xbaton._daemon.config.requests import InvalidError
from xbaton._daemon.step_times import Comparison, compare_with_yesterday
from xbaton._model.manifest import Summary


def diagnose(world):
    return world.submit(0, since_ms="10m")


def test_a_diagnosis_passes_a_capture_and_a_full_queue(world):
    world.start(limits={"max_queued": 1})
    world.wait_until_recording(running := world.submit("60s"))
    world.submit()
    assert world.wait(diagnose(world)).state == "complete"
    assert world.get(running).state == "running"


def test_a_slow_diagnosis_holds_up_no_capture_and_no_check_of_a_host(world):
    world.start()
    world.hosts["w0"].holds_export = True
    diagnose(world)
    world.run_for(20)
    assert world.time.wall_ns() - world.daemon.hosts.health["w0:7000"].checked_ns < 6e9
    assert world.wait(world.submit(hosts=["w1"])).state == "complete"


def test_its_analysis_waits_for_no_captures_and_sets_none_of_their_gauges(world):
    world.start()
    world.analyst.summary = Summary(verdict="healthy", headline="", step_ms=20)
    world.capture()
    world.analyst.takes_s = 500
    for _ in range(3):
        world.wait(world.submit())
    world.run_for(1)
    world.analyst.takes_s = 0.1
    world.analyst.summary = Summary(verdict="unknown", headline="Diagnosed.", step_ms=70)
    session_id = diagnose(world)
    world.run_for(2)
    assert world.get(session_id).summary.headline == "Diagnosed."
    assert world.metric("step_seconds", group="train", schedule="") == 0.02


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"since_ms": 0}, "more than 0"),
        ({"since_ms": "25h"}, "at most 24h"),
        ({"steps": 5}, "with steps"),
        ({"duration": "2s"}, "with profiler_options.duration_ms"),
        ({"delay_ms": "2s"}, "with delay_ms"),
        ({"start_in_s": 60}, "with profiler_options.start_timestamp_ns"),
    ],
)
def test_what_contradicts_a_diagnosis_is_refused(world, request_, cause):
    world.start()
    with pytest.raises(InvalidError, match=f"since_ms: .*{cause}"):
        world.submit(**{"duration": 0, "since_ms": "1m", **request_})


def test_a_group_without_a_trigger_is_compared_with_yesterday_across_a_restart(world):
    world.start()
    world.run_for(61)
    world.shut_down()
    world.time.freeze(86_400)
    world.hosts["w0"].step_ms = world.hosts["w1"].step_ms = 125
    world.start()
    world.run_for(61)
    comparisons = world.call(
        compare_with_yesterday(world.daemon.context, world.daemon.context.groups.members)
    )
    assert comparisons == {"train": Comparison(125, 100, 1.25)}
