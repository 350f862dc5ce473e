"""What makes thousands of sources quick to compare changes no result."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

from tests.support.sampling import counts
from tests.support.schedules import faults, jobs
from tests.support.schedules.programs import Run
from tests.support.schedules.writing import write_traces
from tests.support.simulation import simulate, slow
from xbaton_xspace._analysis import rows
from xbaton_xspace._analysis.analysis import analyse
from xbaton_xspace._analysis.compare.matching.alignment import align
from xbaton_xspace._analysis.compare.matching.cohorts import cohorts_of, tabulate
from xbaton_xspace._analysis.compare.matching.meetings import join_neighbours
from xbaton_xspace._analysis.compare.matching.stages import assign_roles
from xbaton_xspace._analysis.compare.replay.playback import InWaves, OneByOne
from xbaton_xspace._analysis.compare.replay.remedies import levelling
from xbaton_xspace._analysis.compare.replay.replay import Replay
from xbaton_xspace._analysis.diff.comparing import compare
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, read_sources
from xbaton_xspace._analysis.rows import Rows, stable_order

LAYOUTS = [
    jobs.Layout(data=2, pipeline=2),
    jobs.Layout(data=2, is_sharded=True),
    jobs.Layout(data=2, tensor=2, pipeline=2),
    jobs.Layout(data=4, expert=4),
]


def read(paths):
    return read_sources([AnalysisInput(path.name.split(".")[0], path) for path in paths])


def with_slow_rank(seed, folder):
    job = replace(jobs.draw_job(random.Random(seed), LAYOUTS[seed % len(LAYOUTS)]), steps=5)
    return read(write_traces(Run(job, faults.Fault(kernel_factors={1: 1.4})), folder / str(seed)))


def test_rows_of_any_lengths_are_reduced_exactly_as_each_alone_would_be():
    chance = np.random.default_rng(0)
    arrays = [chance.random(length) for length in chance.integers(0, 30, 200)]
    means = Rows.of(map(len, arrays)).reduce(np.mean, np.concatenate(arrays), empty=-1)
    assert means.tolist() == [each.mean() if len(each) else -1 for each in arrays]


@pytest.mark.parametrize("scale", [1, 2**59])
def test_equal_keys_keep_their_order(scale):
    keys = np.random.default_rng(0).integers(-5, 5, 300) * scale
    assert stable_order(keys).tolist() == np.argsort(keys, kind="stable").tolist()


def test_joining_close_calls_at_once_gives_the_same_meetings_as_one_by_one():
    chance = np.random.default_rng(0)
    for _ in range(200):
        gaps_ns = chance.integers(0, 20, 59)
        limits = np.maximum.accumulate(np.arange(60) + chance.integers(1, 6, 60))
        results = (join_neighbours(gaps_ns, gaps_ns < 17, limits, it) for it in ([12, 5, 1], []))
        np.testing.assert_array_equal(*results)


@counts(2, 12)
def test_a_replay_in_waves_gives_the_same_times_as_one_by_one(count, tmp_path):
    for seed in range(count):
        sources = with_slow_rank(seed, tmp_path)
        roles = assign_roles(sources).numbers
        cohort = replace(tabulate(sources), roles=roles, shifts_ns=align(sources))
        level = levelling(np.arange(len(sources)) == 1)
        replays = [Replay(cohort, np.arange(5), player) for player in (InWaves, OneByOne)]
        ours, theirs = ((each.step_ms(), each.step_ms(level)) for each in replays)
        assert ours == theirs, seed


@counts(1, 8)
def test_the_size_of_a_batch_changes_no_report(count, tmp_path, monkeypatch):
    job_sources = [with_slow_rank(seed, tmp_path) for seed in range(count)]
    reports = list(map(analyse, job_sources))
    monkeypatch.setattr(rows, "BATCH_SIZE", 50)
    assert list(map(analyse, job_sources)) == reports


def test_sources_without_ranks_form_one_job_if_a_chain_of_groups_connects_them(tmp_path):
    (source,) = read(simulate(tmp_path, ranks=1, steps=3))

    def member(groups):
        collectives = dict.fromkeys(("all_reduce", group) for group in groups)
        profile = replace(source.profile, collectives=collectives)
        return replace(source, name=groups, host=None, rank=None, profile=profile)

    found = cohorts_of(list(map(member, ["a", "x", "b", "c", "cd", "xy", "abd"])))
    assert sorted(sorted(it.name for it in each) for each in found) == [
        ["a", "abd", "b", "c", "cd"],
        ["x", "xy"],
    ]


@pytest.fixture(scope="module")
def large_reports(tmp_path_factory):
    """Of 1,100 ranks, rank 7 is slow in the first report, and rank 8 in the second."""
    paths = simulate(tmp_path_factory.mktemp("job"), steps=5, extra=slow(0, 40), bound_ns=1000)
    late, *others = read(paths)

    def copy(rank, slow_rank):
        original = late if rank == slow_rank else others[rank % len(others)]
        return replace(original, name=f"w{rank}", host=f"host{rank}", rank=rank, world_size=1100)

    return [analyse([copy(rank, each) for rank in range(1100)]) for each in (7, 8)]


def test_the_slow_rank_of_a_large_job_is_named_with_its_cost(large_reports):
    (finding,) = large_reports[0].findings
    assert (finding.sources, finding.gain_ms) == (["w7"], pytest.approx(40, abs=2))


def test_a_large_job_has_details_for_those_at_fault_and_for_a_sample(large_reports):
    report = large_reports[0]
    detailed = [each.rank for each in report.sources if each.costs and each.activity]
    assert detailed == sorted([7, *range(0, 1100, 5)])
    assert any("for 221 of the 1,100 sources" in each for each in report.notes)
    assert all(len(each.steps) == 5 for each in report.sources)


def test_details_that_only_one_report_has_are_no_change(large_reports):
    assert compare(*large_reports, threshold=0.05).ops == []


def test_a_slowed_rank_outside_the_sample_is_explained_by_its_peers(large_reports):
    before, after = large_reports
    quicker = [
        replace(it, step_ms=it.step_ms - 40, wait_ms=it.wait_ms - 40) for it in before.sources
    ]
    healthy = replace(before, sources=[each for each in quicker if each.rank != 7])
    cause = compare(healthy, after, threshold=0.05).cause
    assert re.fullmatch(r"w8 spends .* Against its peers it has \S+ ms more in load\.", cause)
