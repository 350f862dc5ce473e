"""Reading stacks without disturbing the job, and choosing threads and pauses."""

import gc
import json
import sys
import threading
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import accumulate
from statistics import fmean
from time import monotonic_ns

import pytest

from xbaton_agent._hook.journal import Journal
from xbaton_agent._hook.recording.collector import CollectionTimer
from xbaton_agent._hook.recording.sampler import Pace, StackSampler
from xbaton_agent._hook.recording.samples import SampleTable
from xbaton_agent._hook.steps import StepCounter
from xbaton_agent._hook.threads import OneShotEvent

MS = 10**6


def written_by(owner):
    tables = defaultdict(list)
    for line in owner.as_lines():
        for key, value in json.loads(line).items():
            tables[key] += value if isinstance(value, list) else [value]
    return tables


def functions_in(tables, stack):
    return [tables["frames"][number][0] for number in tables["stacks"][stack]]


@pytest.fixture
def start_waiter():
    """Return a function that starts a thread, and returns it once it is within `wait_here`."""
    done = threading.Event()

    def wait_here(arrived, first):
        first()
        arrived.set()
        done.wait()

    def start(name, first=lambda: None):
        arrived = threading.Event()
        (thread := threading.Thread(target=wait_here, args=(arrived, first), name=name)).start()
        threads.callback(thread.join)
        arrived.wait()
        return thread

    with ExitStack() as threads:
        yield start
        done.set()


@pytest.fixture
def job():
    """A job's steps and journal, and its sampler."""
    steps = StepCounter(journal := Journal())
    journal.open()
    return steps, journal, StackSampler(steps, journal)


def test_a_stack_is_read_from_the_innermost_frame_outwards(start_waiter):
    table = SampleTable()
    stack = table.read_stack(start_waiter("waiter").ident)
    outermost = functions_in(written_by(table), stack)[-4:]
    assert outermost == ["wait_here", "run", "_bootstrap_inner", "_bootstrap"]


def test_a_thread_that_has_ended_has_an_empty_stack():
    table = SampleTable()
    stack = table.read_stack(1)
    assert functions_in(written_by(table), stack) == []


def test_a_stack_that_recurs_is_stored_once():
    table = SampleTable()
    sizes = {(table.read_stack(threading.get_ident()), table.size_bytes()) for _ in range(3)}
    assert len(sizes) == 1


@pytest.mark.parametrize("is_enabled", [True, False])
def test_other_threads_never_see_the_collector_switched(is_enabled):
    """Another thread can run only between bytecodes, so look at the collector before each."""
    seen = []

    def trace(frame, *_):
        frame.f_trace_opcodes = True
        seen.append(gc.isenabled())
        return trace

    was_enabled, tracer = gc.isenabled(), sys.gettrace()
    (gc.enable if is_enabled else gc.disable)()
    sys.settrace(trace)
    try:
        SampleTable().read_stack(threading.get_ident())
        seen.append(gc.isenabled())
    finally:
        sys.settrace(tracer)
        (gc.enable if was_enabled else gc.disable)()
    assert len(seen) > 20
    assert set(seen) == {is_enabled}


def test_an_error_while_reading_ends_the_sampling_with_a_warning(job, monkeypatch):
    def refuse():
        raise PermissionError

    _, journal, sampler = job
    before = gc.isenabled(), gc.callbacks[:]
    monkeypatch.setattr(sys, "_current_frames", refuse)
    monkeypatch.setattr(OneShotEvent, "wait_until", lambda *_: False)
    sampler.run(OneShotEvent())
    assert (gc.isenabled(), gc.callbacks) == before
    assert "stopped early (PermissionError())" in journal.close(0).warnings[0]


def test_nothing_is_sampled_without_the_gil(job, monkeypatch):
    _, journal, sampler = job
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    monkeypatch.setattr(OneShotEvent, "wait_until", lambda *_: False)
    sampler.run(OneShotEvent())
    assert written_by(sampler)["samples"] == []
    assert "unsafe without the GIL" in journal.close(0).warnings[0]


def test_only_the_thread_that_makes_the_steps_is_sampled(job, start_waiter):
    steps, _, sampler = job
    start_waiter("trainer", lambda: steps.count(None))
    sampler.sample(monotonic_ns())
    tables = written_by(sampler)
    assert (tables["threads"], tables["main"]) == (["trainer"], [0])


def test_without_steps_the_main_thread_is_sampled_and_a_few_others(job, start_waiter):
    _, journal, sampler = job
    threads = [start_waiter(f"pool {number}") for number in range(12)]
    journal.open_spans["key"] = "request", {}, threads[-1].ident, 0
    sampler.sample(monotonic_ns())
    names = written_by(sampler)["threads"]
    assert (names[:2], len(names)) == (["MainThread", "pool 11"], 8)


def test_a_sample_says_how_long_one_call_kept_it_waiting(job):
    *_, sampler = job
    sampler.sample(monotonic_ns() - 300 * MS)
    assert written_by(sampler)["samples"][0][1] >= 300 * MS - sys.getswitchinterval() * 1e9


def test_collections_are_timed_only_until_the_timer_stops():
    (timer := CollectionTimer()).start()
    gc.collect(0)
    timer.stop()
    total_ns = timer.total_ns()
    gc.collect(0)
    assert timer.total_ns() == total_ns > 0


def pauses_ns(cost_ns, size_bytes=0):
    pace = Pace()
    return [pace.pause_ns(cost_ns, size_bytes) for _ in range(1000)]


def test_cheap_samples_come_a_hundred_times_a_second():
    assert fmean(pauses_ns(20_000)) == pytest.approx(10 * MS, rel=0.01)


@pytest.mark.parametrize("cost_ns", [100_000, 2 * MS])
def test_costly_samples_take_under_a_hundredth_of_the_time(cost_ns):
    assert cost_ns / fmean(pauses_ns(cost_ns)) < 0.007


def test_samples_thin_out_as_they_take_more_memory():
    assert fmean(pauses_ns(0, 13 * 10**6)) == pytest.approx(80 * MS, rel=0.01)


@pytest.mark.parametrize("step_ms", [5, 10, 20, 30, 50, 100])
def test_samples_meet_every_part_of_a_step(step_ms):
    fifths = Counter(at_ns * 5 // (step_ms * MS) % 5 for at_ns in accumulate(pauses_ns(0)))
    assert all(150 < fifths[part] < 250 for part in range(5)), fifths
