"""A report with too many steps to list still covers the whole window, and keeps the slow ones."""

import pytest

from tests.support.simulation import copied_to, simulate

FIRST = 100  # The number that `simulate` gives to the first step.


def report_on(folder, ranks, steps, extra):
    return copied_to(ranks, simulate(folder, steps=steps, extra=extra, bound_ns=1000))


def slow_steps(source):
    return [step.number - FIRST for step in source.steps if step.excess_ms > 20]


@pytest.fixture(scope="module")
def late_slowdown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return report_on(folder, 256, 260, lambda rank, step: 40 * (rank == 0 and step >= 211))


def test_a_slowdown_near_the_end_shows_from_its_first_step_to_the_last(late_slowdown):
    first, *_, last = slow_steps(late_slowdown.sources[0])
    assert (first, last // 2) == (211, 259 // 2)


def test_every_source_has_one_step_from_each_stretch(late_slowdown):
    for source in late_slowdown.sources:
        stretches = [step.number // source.step_stride for step in source.steps]
        assert stretches == list(range(FIRST // 2, (FIRST + 260) // 2))


def test_means_and_counts_are_of_all_steps(late_slowdown):
    source = late_slowdown.sources[0]
    assert (source.step_count, source.step_ms) == (260, pytest.approx(101.5 + 40 * 49 / 260, abs=1))


def test_two_ranks_that_are_each_slow_once_in_one_stretch_both_show(tmp_path):
    report = report_on(
        tmp_path, 256, 400, lambda rank, step: 40 * (rank < 2 and step == 302 + rank)
    )
    assert [slow_steps(each) for each in report.sources[:3]] == [[302], [303], []]
    assert sum(len(each.steps) for each in report.sources) <= 50_000


def test_steps_that_fit_are_all_kept(tmp_path):
    report = report_on(tmp_path, 4, 30, lambda rank, step: 0)
    assert {(len(each.steps), each.step_stride) for each in report.sources} == {(30, 1)}
