"""When a capture starts and stops its profiler, on virtual time."""

import os
from types import SimpleNamespace

import pytest

from xbaton_agent._hook import steps as steps_module
from xbaton_agent._hook.frameworks.base import Framework
from xbaton_agent._hook.journal import Journal
from xbaton_agent._hook.recording import capture as capture_module
from xbaton_agent._hook.recording import guard as guard_module
from xbaton_agent._hook.recording.capture import HookCapture
from xbaton_agent._hook.scratch import ScratchFolder
from xbaton_agent._hook.steps import StepCounter
from xbaton_agent._hook.threads import OneShotEvent

MS = 10**6
START_NS, STEP_NS = 1000 * MS, 30 * MS


@pytest.fixture
def run_capture(monkeypatch, tmp_path):
    """Return a function that runs a capture beside a job's steps, and returns the reply."""
    clock, steps, running, sent = (
        SimpleNamespace(now_ns=0),
        StepCounter(journal := Journal()),
        [],
        [],
    )

    def wait_until(event, instant_ns):
        while not event.is_set and clock.now_ns < instant_ns:
            clock.now_ns = min(instant_ns, (clock.now_ns // STEP_NS + 1) * STEP_NS)
            if clock.now_ns % STEP_NS == 0:
                steps.count(None)
                running[0].between_steps()
        return event.is_set

    def run(*, late_ns=0, end_step=None, **changes):
        order = {"id": 1, "start_ns": START_NS, "duration_ms": 400, "first_step": 0, "steps": 0}
        order |= {"options": {"device_tracer_level": 0}, "budget_bytes": 0, **changes}
        scratch = ScratchFolder(os.fspath(tmp_path / "agent.sock"))
        framework, send = Framework(lambda: None), lambda message, _: sent.append(message)
        running.append(capture := HookCapture(order, framework, steps, journal, scratch, send))
        if end_step:
            capture.shorten(end_step)
        clock.now_ns += late_ns
        capture.run()
        return sent[-1]

    for module in capture_module, guard_module, steps_module:
        monkeypatch.setattr(module, "monotonic_ns", lambda: clock.now_ns)
    monkeypatch.setattr(capture_module, "time_ns", lambda: clock.now_ns)
    monkeypatch.setattr(capture_module, "start_thread", lambda _: None)  # No budget is watched.
    monkeypatch.setattr(OneShotEvent, "wait_until", wait_until)
    return run


def test_a_window_by_time_starts_and_ends_by_the_clock(run_capture):
    reply = run_capture()
    assert (reply["start_ns"], reply["stop_ns"]) == (START_NS, START_NS + 400 * MS)


def test_a_window_by_time_ends_before_the_step_that_another_rank_proposed(run_capture):
    assert run_capture(end_step=40)["stop_ns"] == 40 * STEP_NS


def test_a_window_that_is_over_before_the_process_runs_is_reported(run_capture):
    reply = run_capture(late_ns=START_NS + 400 * MS)
    assert (reply["status"], "the window was over" in reply["error"]) == ("timed_out", True)


def test_a_window_by_steps_starts_and_ends_between_them(run_capture):
    reply = run_capture(first_step=40, steps=3, duration_ms=60_000)
    assert (reply["start_ns"], reply["stop_ns"]) == (40 * STEP_NS, 43 * STEP_NS)


def test_a_first_step_that_comes_before_the_start_is_missed(run_capture):
    assert "it missed step 10" in run_capture(first_step=10, steps=3)["error"]


def test_only_an_agent_that_knows_of_samples_is_sent_their_file(run_capture):
    assert "samples" not in run_capture()["files"]
