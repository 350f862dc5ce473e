"""A window of a timeline, against a slow and obvious reading of the same events."""

import random
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import pytest
from hypothesis import strategies as st

from tests.support.sampling import sampled
from tests.support.scripted import MS, Do, Meet, play
from tests.support.simulation import simulate, slow
from tests.support.traces import EPOCH_NS, add_environment, save
from xbaton._traces.analysing import analyse_paths, traces_among
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._analysis.reduce.sources import AnalysisInput
from xbaton_xspace._errors import TraceError
from xbaton_xspace._timeline import index as indexing
from xbaton_xspace._timeline.index import build_index
from xbaton_xspace._timeline.model import MAX_MARKS, MAX_ROWS
from xbaton_xspace._timeline.windows import View, cut_window, extent_ns

KINDS = {"aten::mm": "c", "aten::add": "c", "gloo:all_reduce": "w", "load": "s"}


class Event(NamedTuple):
    start_ns: int
    end_ns: int
    name: str


class Mark(NamedTuple):
    start_ns: int
    end_ns: int
    name: str
    count: int
    busy_ns: int
    compute_ns: int
    wait_ns: int


def index_of(folder, *threads):
    """Index threads of any events, even those that overlap without nesting."""
    space = XSpace()
    plane = space.planes.add(name="/host:CPU")
    for key, name in enumerate(KINDS, 1):
        plane.event_metadata[key].id, plane.event_metadata[key].name = key, name
    for number, events in enumerate(threads):
        line = plane.lines.add(id=number, name=f"thread {number}")
        for start_ns, end_ns, name in events:
            line.events.add(
                metadata_id=[*KINDS].index(name) + 1,
                offset_ps=start_ns * 1000,
                duration_ps=(end_ns - start_ns) * 1000,
            )
    add_environment(space, EPOCH_NS, EPOCH_NS + 10**9)
    return build_index(AnalysisInput("w0", save(space, folder / "w0.xplane.pb")))


def cut(index, from_ns, to_ns, pixel_ns, *, origin_ns=EPOCH_NS, rows=MAX_ROWS, marks=MAX_MARKS):
    return cut_window({"w0": index}, View(origin_ns, from_ns, to_ns, pixel_ns, rows), marks)


def rows_of(window, track):
    def marks_of(row):
        times = row.start_ms, row.ms, row.busy_ms, row.compute_ms, row.wait_ms
        for name, count, *times_ms in zip(row.name, row.count, *times, strict=True):
            start_ns, length_ns, *totals_ns = (round(each * 1e6) for each in times_ms)
            yield Mark(start_ns, start_ns + length_ns, source.names[name], count, *totals_ns)

    (source,) = window.sources
    return [[*marks_of(row)] for each in source.tracks if each.name == track for row in each.rows]


def random_events(chance):
    """Bursts of short events among long ones. Some have no length, and some share their times."""
    events, now_ns = [], 0
    for _ in range(chance.randint(1, 150)):
        now_ns += chance.choice([0, 1, 3, 10, 10, 200])
        length_ns = chance.choice([0, 1, 2, 3, 9, 10, 40, 700])
        events.append(Event(now_ns, now_ns + length_ns, chance.choice([*KINDS])))
    chance.shuffle(events)
    return events


def grouped_slowly(events, from_ns, to_ns, pixel_ns):
    """Return the events of each mark of a row, by the rule in the model's documentation."""
    marks = {}
    for position, each in enumerate(events):
        if from_ns <= each.start_ns < to_ns and each.end_ns - each.start_ns < pixel_ns:
            marks.setdefault(("pixel", (each.start_ns - from_ns) // pixel_ns), []).append(each)
        elif each.start_ns < to_ns and each.end_ns > from_ns:
            marks["alone", position] = [each]
    return list(marks.values())


def time_by_name(events):
    totals = Counter()
    for each in events:
        totals[each.name] += each.end_ns - each.start_ns
    return totals


@sampled(8, 80, st.integers(0, 2**32))
def test_a_window_agrees_with_its_events_at_any_zoom(tmp_path_factory, seed):
    chance = random.Random(seed)
    events, zero_ns = random_events(chance), chance.choice([0, 12_345])
    index = index_of(tmp_path_factory.mktemp("trace"), events)
    events = [Event(start + zero_ns, end + zero_ns, name) for start, end, name in events]
    origin_ns, last_ns = EPOCH_NS - zero_ns, max(each.end_ns for each in events)

    # At the closest zoom only events of no length are joined. That shows which row has which.
    finest = rows_of(cut(index, 0, last_ns + 1, 1, origin_ns=origin_ns), "thread 0")
    rows = [[Event(*mark[:3]) for mark in row for _ in range(mark.count)] for row in finest]
    shown = [each for row in rows for each in row]
    assert sorted(it[:2] for it in shown) == sorted(it[:2] for it in events)
    assert sorted(it for it in shown if it.end_ns > it.start_ns) == sorted(
        it for it in events if it.end_ns > it.start_ns
    )
    assert all(a.end_ns <= b.start_ns for row in rows for a, b in pairwise(row))

    for _ in range(10):
        from_ns = chance.randint(zero_ns - 50, last_ns + 50)
        to_ns = from_ns + chance.choice([1, 7, 100, 1000, 10**5])
        pixel_ns = chance.choice([1, 2, 3, 10, 41, 1000])
        window = cut(index, from_ns, to_ns, pixel_ns, origin_ns=origin_ns)
        for marks, row in zip(rows_of(window, "thread 0"), rows, strict=True):
            groups = grouped_slowly(row, from_ns, to_ns, pixel_ns)
            for mark, group in zip(marks, groups, strict=True):
                times_ns = time_by_name(group)
                by_kind = [sum(ns for it, ns in times_ns.items() if KINDS[it] == k) for k in "cw"]
                span = group[0].start_ns, group[-1].end_ns
                assert mark == (*span, mark.name, len(group), times_ns.total(), *by_kind)
                main = [it.name for it in group if 2 * (it.end_ns - it.start_ns) > mark.busy_ns]
                assert mark.name in (main or times_ns) or not mark.busy_ns


@sampled(8, 80, st.integers(0, 2**32))
def test_activity_counts_each_instant_once(tmp_path_factory, seed):
    chance = random.Random(seed)
    threads = [random_events(chance) for _ in range(2)]
    index = index_of(tmp_path_factory.mktemp("trace"), *threads)
    covered = {kind: set() for kind in "cws"}
    for each in threads[0] + threads[1]:
        covered[KINDS[each.name]].update(range(each.start_ns, each.end_ns))
    window = cut(index, 0, 10**5, chance.choice([1, 5, 300, 10**5]))
    marks = [mark for row in rows_of(window, "Activity") for mark in row]
    assert sum(each.compute_ns for each in marks) == len(covered["c"])
    assert sum(each.wait_ns for each in marks) == len(covered["w"] - covered["c"])


def test_a_nested_event_is_a_row_below_its_parent(tmp_path):
    events = Event(0, 90, "load"), Event(10, 50, "aten::mm"), Event(10, 20, "aten::add")
    rows = rows_of(cut(index_of(tmp_path, events), 0, 100, 1), "thread 0")
    assert [[mark[:3] for mark in row] for row in rows] == [[each] for each in events]


def test_short_waits_show_in_a_long_capture_from_afar_and_close_up(tmp_path):
    events = []
    for start_ns in range(0, 61_000 * MS, 10 * MS):
        events.append(Event(start_ns, start_ns + 9 * MS, "aten::mm"))
        events.append(Event(start_ns + 9 * MS, start_ns + 10 * MS, "gloo:all_reduce"))
    index = index_of(tmp_path, events)
    (afar,) = rows_of(cut(index, 0, 61_000 * MS, 100 * MS), "Activity")
    (close,) = rows_of(cut(index, 60_009 * MS, 60_010 * MS, 1000), "Activity")
    assert {(each.compute_ns, each.wait_ns) for each in afar} == {(90 * MS, 10 * MS)}
    assert [each[:4] for each in close] == [(60_009 * MS, 60_010 * MS, "gloo:all_reduce", 1)]


def test_too_many_marks_widen_the_pixels_and_lose_no_event(tmp_path):
    index = index_of(tmp_path, [Event(n * 10, n * 10 + 5, "aten::mm") for n in range(1000)])
    window = cut(index, 0, 10_000, 1, marks=100)
    (marks,) = rows_of(window, "thread 0")
    rows = (row for track in window.sources[0].tracks for row in track.rows)
    assert 50 < sum(len(row.count) for row in rows) <= 100
    assert {(each.start_ns // round(window.pixel_ms * 1e6)) for each in marks} == {
        *range(len(marks))
    }
    assert sum(each.count for each in marks) == 1000


def test_rows_that_do_not_fit_are_named(tmp_path):
    deep = [Event(n, 100 - n, "aten::mm") for n in range(9)]
    index = index_of(tmp_path, deep, [Event(0, 5, "load")], [Event(0, 5, "load")])
    (source,) = cut(index, 0, 100, 1, rows=6).sources
    assert [(each.name, len(each.rows), each.depth) for each in source.tracks] == [
        ("Activity", 1, 1),
        ("Steps", 1, 1),
        ("thread 0", 3, 9),
        ("thread 1", 1, 1),
    ]
    assert source.notes == [
        "The most deeply nested events are left out of thread 0.",
        "This leaves out 1 further track: thread 2.",
    ]


def assert_agrees_with_its_report(paths):
    """Each step is where the report says, and has the report's compute and waiting."""
    report, _ = analyse_paths(paths)
    with traces_among(paths) as traces:
        indexes = {each.name: build_index(each) for each in traces}
    for source in report.sources:
        index = indexes[source.name]
        first_ns, last_ns = extent_ns({"": index}, report.origin_ns)
        window = cut(index, first_ns, last_ns, 1, origin_ns=report.origin_ns, rows=2)
        (steps,), (activity,) = rows_of(window, "Steps"), rows_of(window, "Activity")
        for mark, step in zip(steps, source.steps, strict=True):
            parts = [
                (it, max(0, min(it.end_ns, mark.end_ns) - max(it.start_ns, mark.start_ns)))
                for it in activity
            ]
            compute_ns = sum(ns for it, ns in parts if it.compute_ns)
            wait_ns = sum(ns for it, ns in parts if it.wait_ns)
            shown_ms = [each / 1e6 for each in (mark.start_ns, mark.busy_ns, compute_ns, wait_ns)]
            reported_ms = [step.start_ms, step.ms, step.compute_ms, step.wait_ms]
            assert mark.name == f"Step {step.number}"
            assert shown_ms == pytest.approx(reported_ms, abs=1e-3)


@pytest.mark.parametrize("marked", [True, False])
def test_steps_and_waiting_are_the_reports(tmp_path, marked):
    paths = simulate(tmp_path, 3, 8, extra=slow(1, 30), offsets_ms=[0, 7], marked=marked)
    assert_agrees_with_its_report(paths)


@pytest.mark.samples
@pytest.mark.parametrize("pattern", ["jax-*", "kineto-h100*", "kineto-rank*", "heavy-last-stage"])
def test_steps_and_waiting_are_the_reports_on_gpus(gpu_sample, pattern):
    assert_agrees_with_its_report(sorted(gpu_sample.parent.glob(pattern)))


def test_sampled_stacks_follow_the_thread_that_steps(tmp_path):
    def script(_rank, _step):
        yield Do(None, 30, (("train", "train.py", 4), ("augment", "data.py", 11)))
        yield Meet("gloo:all_reduce", (0, 1))

    play(tmp_path, 2, script)
    index = build_index(AnalysisInput("w0", tmp_path / "w0.xplane.pb"))
    window = cut(index, 0, MS, 1)
    tracks = window.sources[0].tracks
    assert [each.kind for each in tracks] == ["activity", "steps", "thread", "stack", "thread"]
    assert [row[0].name for row in rows_of(window, "MainThread samples")] == [
        "train (train.py:4)",
        "augment (data.py:11)",
    ]


def test_a_line_is_one_mark_of_the_activity_whatever_it_calls(tmp_path):
    def script(_rank, _step):
        for inner in "decode", "resize":
            yield Do(None, 15, (("augment", "data.py", 11), (inner, "PIL/Image.py", 5, 1)))
        yield Meet("gloo:all_reduce", (0, 1))

    play(tmp_path, 2, script)
    index = build_index(AnalysisInput("w0", tmp_path / "w0.xplane.pb"))
    (marks,) = rows_of(cut(index, 0, 30 * MS, 1), "Activity")
    assert [each[:3] for each in marks] == [(0, 30 * MS, "augment (data.py:11)")]


def test_a_trace_without_events_is_refused(tmp_path):
    with pytest.raises(TraceError, match="no events"):
        index_of(tmp_path, [])


def test_an_index_does_not_take_the_last_of_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "SPARE_BYTES", 2**62)
    with pytest.raises(OSError, match="nearly full"):
        index_of(tmp_path, [Event(0, 5, "load")])
