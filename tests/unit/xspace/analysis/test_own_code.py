"""Naming causes by the job's own code, from sampled stacks and from Python tracing."""

import pytest

from tests.support.kineto import span, text_of
from tests.support.scripted import MS, Do, Meet, play
from tests.support.traces import EPOCH_NS, built, save
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._format.builder import TraceBuilder, step_stats
from xbaton_xspace._format.samples import (
    CODE_LEVEL,
    DEVICE_MEMORY,
    RESIDENT_MEMORY,
    SAMPLE_TIMES_LINE,
)

MAIN = ("<module>", "train.py", 40)
AUGMENT = MAIN, ("fit", "lightning/trainer.py", 8, 1), ("augment", "data.py", 13)
PAIR = Meet("gloo:all_reduce", (0, 1))


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (None, "30 ms more in augment (data.py:13)"),
        ("aten::flip", "30 ms more in aten::flip, at augment (data.py:13)"),
        ("prepare", "30 ms more in prepare, at augment (data.py:13)"),
    ],
)
def test_a_slow_rank_is_located_in_the_innermost_frame_of_its_own_code(tmp_path, event, cause):
    def script(rank, _):
        yield Do(event, 10 + 30 * rank, (*AUGMENT, ("flip", "numpy/lib.py", 3, 2)))
        yield Do("aten::mm", 50, (MAIN,))
        yield PAIR

    report = play(tmp_path, 2, script)
    assert report.stragglers[0].cause == cause
    assert list(map(str, report.findings[0].where)) == [
        "augment, data.py:13",
        "<module>, train.py:40",
    ]


def test_a_long_function_that_gains_a_few_samples_by_chance_is_not_the_cause(tmp_path):
    def script(rank, _):
        yield Do(None, 100 + 11 * rank, (MAIN, ("forward", "model.py", 5)))
        yield Do(None, 0.001 + 9 * rank, AUGMENT)
        yield PAIR

    cause = play(tmp_path, 2, script).stragglers[0].cause
    assert cause == "20 ms more in Python code, at augment (data.py:13)"


def test_a_job_that_is_installed_as_a_package_has_lines_too(tmp_path):
    def script(rank, _):
        yield Do(None, 10 + 30 * rank, (("run", "runpy.py", 1, 2), ("load", "app/io.py", 5, 1)))
        yield PAIR

    assert str(play(tmp_path, 2, script).findings[0].where[0]) == "load, app/io.py:5"


def test_time_that_only_samples_explain_does_not_forbid_healthy(tmp_path):
    def script(*_):
        yield Do(None, 60, AUGMENT)
        yield Do("aten::mm", 40)
        yield PAIR._replace(stack=(MAIN,))

    report = play(tmp_path, 2, script)
    assert report.verdict == "healthy"
    lines = [(str(each.place), each.ms, each.wait_ms) for each in report.sources[0].lines]
    assert lines == [("augment, data.py:13", 60, 0), ("<module>, train.py:40", 0, 0.5)]


def test_a_delay_and_a_wait_in_one_gap_at_different_lines_are_not_healthy(tmp_path):
    def script(rank, _):
        yield Do(None, 10 + 30 * rank, AUGMENT)
        yield Meet(None, (0, 1), stack=(MAIN,))
        yield PAIR

    assert play(tmp_path, 2, script).verdict == "unknown"


def test_pytorchs_python_tracing_names_the_function_without_samples(tmp_path):
    for rank, load_us in enumerate((10_000, 40_000)):
        events = [span("train.py(1): <module>", 0, 600_000, "python_function")]
        for step in range(6):
            at_us = step * 100_000
            events += [
                span(f"ProfilerStep#{step}", at_us, 100_000, "user_annotation"),
                span("data.py(11): augment", at_us, load_us, "python_function"),
                span("json/decoder.py(332): decode", at_us + 1, load_us - 2, "python_function"),
                span("aten::detach", at_us + load_us, 50_000),
                span("gloo:all_reduce", at_us + load_us + 50_000, 50_000 - load_us, tid=1),
            ]
        (tmp_path / f"w{rank}.json").write_text(text_of(events))
    assert analyse_paths([tmp_path])[0].stragglers[0].cause == "30 ms more in augment (data.py:11)"


def test_samples_that_are_further_apart_than_a_step_still_give_each_line_its_time(tmp_path):
    plane = (trace := TraceBuilder()).plane()
    for step in range(100):
        start_ns = EPOCH_NS + step * 50 * MS
        plane.line("main").add("step", start_ns, 50 * MS, step_stats(step))
        plane.line("gloo").add("gloo:all_reduce", start_ns + 20 * MS, 30 * MS)
    for at_ms in range(36, 4960, 73):
        name = "load (a.py:1)" if at_ms % 50 < 20 else "average (a.py:2)"
        at_ns = EPOCH_NS + at_ms * MS
        plane.line("MainThread samples").add(name, at_ns - 36 * MS, 73 * MS, {CODE_LEVEL: 0})
        plane.line(SAMPLE_TIMES_LINE).add("sample", at_ns)
    (source,) = analyse_paths([save(built(trace), tmp_path / "w0.xplane.pb")])[0].sources
    lines = {each.place.function: (round(each.ms), round(each.wait_ms)) for each in source.lines}
    assert lines == {"load": (20, 0), "average": (0, 30)}


def test_memory_is_reported_for_each_source(tmp_path):
    plane = (trace := TraceBuilder()).plane()
    plane.line("main").add("aten::mm", EPOCH_NS, 1000)
    plane.count(RESIDENT_MEMORY, EPOCH_NS, 3e9, "bytes")
    plane.count(DEVICE_MEMORY, EPOCH_NS, 7e10, "bytes")
    (source,) = analyse_paths([save(built(trace), tmp_path / "w0.xplane.pb")])[0].sources
    assert (source.memory_bytes, source.device_memory_bytes) == (3 * 10**9, 7 * 10**10)
