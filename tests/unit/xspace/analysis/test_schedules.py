"""Findings in simulated GPU jobs. benchmarks/findings.py scores many more, and larger ones."""

import random
import statistics
from itertools import islice

import pytest

from tests.support.sampling import counts
from tests.support.schedules import cases, jobs
from tests.support.schedules.engine import Meeting, Task, play
from tests.support.schedules.faults import Fault
from tests.support.schedules.programs import Run
from tests.support.schedules.writing import write_traces
from tests.support.scoring import GAIN_TOLERANCE, judge
from xbaton._traces.analysing import analyse_paths

FEW_RANKS = [layout for layout in jobs.SMALL if layout.size <= 4 and layout.pipeline <= 2]


@counts(1, 4)
@pytest.mark.parametrize("kind", cases.VARIETIES)
def test_the_first_finding_has_the_true_kind_sources_and_gain(kind, count, tmp_path):
    """Jobs with untraced waits or unnamed groups can mislead it: the benchmark says how often."""
    drawn = (cases.draw(kind, seed, FEW_RANKS) for seed in range(100))
    traced = (c for c in drawn if c.run.job.names_groups and not c.run.job.untraced_axis)
    errors = []
    for number, case in enumerate(islice(traced, count)):
        report, _ = analyse_paths(write_traces(case.run, tmp_path / str(number)))
        outcome = judge(report, case.truth)
        assert outcome.is_right, str(outcome)
        assert not outcome.wrongly_blamed, str(outcome)
        errors.append(outcome.gain_error or 0)
    assert statistics.median(errors) <= GAIN_TOLERANCE


def test_a_simulated_collective_ends_one_transfer_after_its_last_member_starts():
    meeting = Meeting(size=2, transfer_ns=5)
    early, late, work = Task(0, meeting=meeting), Task(0, meeting=meeting), Task(100)
    play([[early], [work, late]])
    assert [(each.start_ns, each.end_ns) for each in (early, late)] == [(0, 105), (100, 105)]


def test_a_simulated_pipeline_has_the_bubble_of_1f1b():
    job = jobs.draw_job(random.Random(0), jobs.Layout(pipeline=4))
    turns = job.microbatches + job.layout.pipeline - 1
    step_ns = Run(job, Fault(transfer_factor=0)).mean_step_ns
    assert step_ns == pytest.approx(turns * 6 * job.kernel_ns * job.layers, rel=0.04)


@counts(3, len(jobs.SMALL))
def test_a_healthy_simulated_job_spends_little_in_exposed_transfers(count):
    for seed, layout in enumerate(jobs.SMALL[:count]):
        job = jobs.draw_job(random.Random(seed), layout)
        without_ns = Run(job, Fault(transfer_factor=0)).mean_step_ns
        assert 0.9 < without_ns / Run(job, Fault()).mean_step_ns < 1, str(job)
