"""`xbaton diff` on servers, single processes and jobs without steps."""

import json
import random
from dataclasses import asdict, replace

import pytest

from tests.support.cli import invoke
from tests.support.reports import LINE, busy_process, report_on, span
from tests.support.traces import EPOCH_NS, built, save
from xbaton_xspace._format.builder import TraceBuilder, step_stats

MS = 10**6


def server(path, work_ms, period_ms, *, wait=None, marks="steps", requests=40):
    """Write the trace of a server that waits for each request, and then handles it."""
    plane, chance = (trace := TraceBuilder()).plane(), random.Random(period_ms)
    for number in range(requests):
        start_ns, work_ns = EPOCH_NS + number * period_ms * MS, int(chance.gauss(work_ms, 0.3) * MS)
        idle_ns = period_ms * MS - work_ns
        plane.line(f"thread {number % 8} spans").add("handle", start_ns + idle_ns, work_ns)
        if marks == "steps":
            plane.line("Steps").add("step", start_ns, period_ms * MS, step_stats(number))
        if wait:
            plane.line("thread spans").add(wait, start_ns, idle_ns)
    return save(built(trace), path / f"{work_ms}-{period_ms}.xplane.pb")


def diff(*paths):
    done = invoke("diff", *paths, "--json")
    assert done.stdout, done.stderr
    assert invoke("diff", *paths).stdout.splitlines()[0] == json.loads(done.stdout)["headline"]
    return done.returncode, json.loads(done.stdout)


def diff_sources(folder, *sources):
    paths = folder / "before.json", folder / "after.json"
    for path, source in zip(paths, sources, strict=True):
        path.write_text(json.dumps(asdict(report_on(source))))
    return diff(*paths)


def names(changes):
    return [each["name"] for each in changes]


@pytest.mark.parametrize(
    ("style", "opening"),
    [
        ({"wait": "idle"}, "No regression"),
        ({"wait": "idle", "marks": None}, "No regression"),
        ({"wait": "wait_for_request"}, "No clear regression"),
        ({}, "No clear regression"),
        ({"marks": None}, "No clear regression"),
    ],
)
def test_less_traffic_is_no_regression(tmp_path, style, opening):
    status, found = diff(server(tmp_path, 20, 50, **style), server(tmp_path, 20, 400, **style))
    assert status == 0
    assert found["headline"].startswith(f"{opening}: a call of handle went from 20")


@pytest.mark.parametrize("period_ms", [50, 100, 400])
@pytest.mark.parametrize("style", [{"wait": "idle"}, {"marks": None}])
def test_a_slower_handler_is_a_regression_whatever_the_traffic(tmp_path, style, period_ms):
    paths = server(tmp_path, 20, 100, **style), server(tmp_path, 30, period_ms, **style)
    status, found = diff(*paths)
    assert status == 1
    assert found["headline"].startswith("Slower: a call of handle went from 20")
    assert found["spans"][0]["after_ms"] == pytest.approx(30, abs=0.3)


@pytest.mark.parametrize("period_ms", [10, 100])
def test_less_traffic_is_no_regression_when_requests_overlap(tmp_path, period_ms):
    status, found = diff(*(server(tmp_path, 20, ms, marks=None) for ms in (5, period_ms)))
    assert (status, found["sources"][0]["is_traffic"]) == (0, True)


def test_untraced_growth_within_a_span_around_the_whole_step_is_a_regression(tmp_path):
    sides = (
        replace(busy_process(), step_ms=ms, spans=[span("train", ms, 19), span("launch", 5)])
        for ms in (100, 150)
    )
    assert diff_sources(tmp_path, *sides)[0] == 1


def test_one_call_cannot_show_a_regression(tmp_path):
    paths = (server(tmp_path, ms, 100, marks=None, requests=1) for ms in (20, 60))
    status, found = diff(*paths)
    assert (status, found["headline"].partition(":")[0]) == (0, "No clear regression")


def test_a_training_loop_is_judged_by_its_whole_step(tmp_path):
    before = replace(busy_process(), spans=[span("Optimizer.step#SGD.step", 5)])
    status, found = diff_sources(tmp_path, before, replace(before, step_ms=150))
    assert (status, found["sources"][0]["is_traffic"]) == (1, False)


def test_a_small_span_does_not_decide(tmp_path):
    sides = (replace(busy_process(), spans=[span("handle", 50), span("log", ms)]) for ms in (1, 2))
    status, found = diff_sources(tmp_path, *sides)
    assert (status, found["spans"][0]["name"], found["spans"][0]["is_clear"]) == (0, "log", True)


def test_kernels_lines_and_device_time_say_what_changed(tmp_path):
    before = busy_process()
    moved = replace(before.lines[0], place=replace(LINE, line=LINE.line + 3), ms=45)
    after = replace(
        before,
        kernels=[replace(before.kernels[0], ms=70, shapes="[[128, 512]]"), *before.kernels[1:]],
        lines=[moved],
        device=replace(before.device, compute_ms=80),
    )
    _, found = diff_sources(tmp_path, before, after)
    assert names(found["kernels"]) == ["aten::mm: gemm"]
    assert names(found["device"]) == ["compute"]
    assert [(each["name"], each["before_ms"]) for each in found["lines"]] == [
        ("collate, data.py", 30)
    ]


def test_what_one_side_did_not_measure_is_no_change(tmp_path):
    older = replace(busy_process(), kernels=[], lines=[], spans=[], device=None, devices=[])
    _, found = diff_sources(tmp_path, older, busy_process())
    assert found["kernels"] + found["lines"] + found["device"] + found["spans"] == []


def test_without_steps_a_longer_capture_is_no_change(tmp_path):
    before = replace(
        busy_process(), step_count=0, step_ms=None, spans=[span("handle", 5, count=20)]
    )
    kernels = [replace(each, ms=2 * each.ms) for each in before.kernels]
    after = replace(before, spans=[span("handle", 5, count=40)], kernels=kernels)
    status, found = diff_sources(tmp_path, before, after)
    assert (status, found["per"], found["kernels"]) == (0, "call", [])


def test_without_steps_or_spans_totals_are_shown_but_clear_nobody(tmp_path):
    source = replace(busy_process(), step_count=0, step_ms=None, spans=[])
    status, found = diff_sources(tmp_path, source, source)
    assert (status, found["per"]) == (0, "trace")
    assert found["headline"].startswith("No clear regression")
