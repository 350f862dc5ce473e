"""How the hook's samples become a trace's events."""

import json

import pytest

from tests.support.traces import EPOCH_NS, built, events_of
from xbaton_agent._conversions.samples import add_samples
from xbaton_xspace._format.builder import TraceBuilder

MS = 10**6
HOOK = "/venv/site-packages/xbaton_agent/_hook"
FILES = {
    "fit": "/venv/site-packages/lightning/loop.py",
    "relu": "/venv/site-packages/torch/nn.py",
    "timed_next": f"{HOOK}/history/meters.py",
    "_begin": f"{HOOK}/recording/capture.py",
}


def sample(at_ms, stack, *, held_ms=0, collected_ms=0, thread=0):
    """`stack` names functions, the outermost first."""
    return EPOCH_NS + at_ms * MS, held_ms * MS, int(collected_ms * MS), thread, stack.split()


@pytest.fixture
def convert(tmp_path):
    """Return a function that gives the events of a window of 100 ms."""

    def events(*samples, of_times=False, **values):
        functions = sorted({name for *_, stack in samples for name in stack})
        lines = [
            {"frames": [(name, FILES.get(name, "/job/train.py"), 7) for name in functions]},
            *({"stacks": [list(map(functions.index, stack[::-1]))]} for *_, stack in samples),
            {"samples": [(*each[:-1], number) for number, each in enumerate(samples)]},
            {"threads": ["MainThread"], "main": 0, "folder": "/job", **values},
        ]
        (path := tmp_path / "samples").write_text("\n".join(map(json.dumps, lines)))
        add_samples(trace := TraceBuilder(), path, (EPOCH_NS, EPOCH_NS + 100 * MS))
        return [it for it in events_of(built(trace)) if (it.line == "Sample times") == of_times]

    return events


def chart(events):
    """Each event's function, start and end in milliseconds."""
    return [
        (name.split()[0], (start_ns - EPOCH_NS) / MS, (start_ns + length_ns - EPOCH_NS) / MS)
        for _, _, name, start_ns, length_ns, _ in events
    ]


def test_a_frame_lasts_while_samples_share_it_and_its_callers(convert):
    stacks = "main load read", "main load read", "main save read"
    events = convert(*map(sample, (10, 30, 50), stacks))
    assert chart(events) == [
        ("main", 0, 100),
        ("load", 0, 40),
        ("read", 0, 40),
        ("save", 40, 100),
        ("read", 40, 100),
    ]


def test_frames_have_short_files_and_say_whose_code_they_are(convert):
    assert [(each.name, each.stats) for each in convert(sample(10, "main fit relu"))] == [
        ("main (train.py:7)", {"code_level": 0, "is_main": 1}),
        ("fit (lightning/loop.py:7)", {"code_level": 1}),
        ("relu (torch/nn.py:7)", {"code_level": 2}),
    ]


def test_the_hooks_frames_are_left_out_with_all_that_a_capture_calls(convert):
    events = convert(sample(10, "main timed_next load _begin relu"))
    assert [name for name, *_ in chart(events)] == ["main", "load"]


def test_a_call_that_held_the_gil_gets_all_of_the_wait(convert):
    events = convert(sample(10, "load"), sample(90, "sort", held_ms=70))
    assert chart(events) == [("load", 0, 15), ("sort", 15, 100)]
    times = convert(sample(10, "load"), sample(90, "sort", held_ms=70), of_times=True)
    assert chart(times) == [("sample", 10, 10), ("sample", 20, 90)]


def test_a_collection_lies_within_the_frame_that_started_it(convert):
    events = convert(sample(10, "load"), sample(50, "build", collected_ms=38))
    assert chart(events) == [("load", 0, 12), ("build", 12, 100), ("garbage", 12, 50)]


@pytest.mark.parametrize("collected_ms", [0.5, -(10**9), 10**9])
def test_a_short_or_impossible_collection_is_not_shown(convert, collected_ms):
    events = convert(sample(10, "load"), sample(50, "load", collected_ms=collected_ms))
    assert chart(events) == [("load", 0, 100)]


def test_samples_from_outside_the_window_or_a_clock_that_went_back_are_dropped(convert):
    events = convert(*map(sample, (-5, 20, 15, 120), ("early", "load", "back", "late")))
    assert chart(events) == [("load", 0, 100)]


def test_the_main_thread_comes_first_and_another_shows_only_while_sampled(convert):
    samples = sample(10, "serve"), sample(10, "fit", thread=1), sample(30, "fit", thread=1)
    events = convert(*samples, threads=["pool", "trainer"], main=1)
    assert chart(events) == [("fit", 0, 100), ("serve", 0, 20)]
    marks = [(each.line, each.stats.get("is_main")) for each in events]
    assert marks == [("trainer samples", 1), ("pool samples", None)]


def test_memory_is_a_counter_if_it_is_known(convert):
    events = convert(resident_bytes=5000, device_bytes=0)
    assert [(each.name, each.stats) for each in events] == [("Resident memory", {"bytes": 5000})]
