"""Forecasting a recording's cost and agreeing on its end, on virtual time."""

import random

import pytest
from hypothesis import strategies as st

from tests.support.sampling import sampled
from xbaton_agent._hook import steps as steps_module
from xbaton_agent._hook.journal import Journal
from xbaton_agent._hook.recording import guard as guard_module
from xbaton_agent._hook.recording.budget import HeapGrowth, MemoryBudget
from xbaton_agent._hook.recording.guard import BudgetGuard
from xbaton_agent._hook.steps import StepCounter

MB, MS, S = 10**6, 10**6, 10**9
BUDGET, FACTOR = 250 * MB, 5


class Clock:
    now_ns = 1000 * S

    def __call__(self):
        return self.now_ns


@pytest.fixture(scope="module")
def clock():
    with pytest.MonkeyPatch.context() as patch:
        clock = Clock()
        patch.setattr(guard_module, "monotonic_ns", clock)
        patch.setattr(steps_module, "monotonic_ns", clock)
        yield clock


class Rank:
    """`own_bytes` is the job's memory, and `recorded_bytes` the profiler's."""

    def __init__(self, clock, wanted=range(0), window_ns=3600 * S):
        self.clock, self.steps, self.proposals = clock, StepCounter(Journal()), []
        self.own_bytes, self.recorded_bytes = 2000 * MB, 0
        self.guard = BudgetGuard(self.steps, wanted, clock() + window_ns, self.proposals.append)

    @property
    def share(self):
        return FACTOR * self.recorded_bytes / BUDGET

    def begin(self, *, between_steps=True):
        heap = lambda: self.own_bytes + self.recorded_bytes  # noqa: E731
        budget = MemoryBudget(BUDGET, FACTOR, heap, lambda: 0, lambda: 2 * self.clock())
        self.guard.begin(budget, between_steps=between_steps)

    def end_step(self, recorded_bytes):
        self.recorded_bytes += recorded_bytes
        self.steps.count(None)
        return self.guard.stops_after_step()

    def run_without_steps(self, bytes_each_second, for_ns):
        """Return whether it stopped."""
        until_ns = self.clock() + for_ns
        while not self.guard.stops_within_step():
            if self.clock() >= until_ns:
                return False
            self.clock.now_ns += (pause_ns := self.guard.poll_interval_ns())
            self.recorded_bytes += bytes_each_second * pause_ns // S
        return True


def warm_ranks(clock, count, step_ns, **window):
    ranks = [Rank(clock, **window) for _ in range(count)]
    for _ in range(10):
        clock.now_ns += step_ns
        for rank in ranks:
            rank.steps.count(None)
    for rank in ranks:
        rank.begin()
    return ranks


@sampled(
    20,
    100,
    rates=st.lists(st.integers(1, 100), min_size=2, max_size=5),
    step_ms=st.integers(2, 3000),
    latency_ms=st.integers(0, 100),
)
def test_ranks_end_together_and_within_the_budget(clock, rates, step_ms, latency_ms):
    """`rates` are in MB a second. A rank that hears a step late does not count that step."""
    ranks, ends, in_flight = warm_ranks(clock, len(rates), step_ms * MS), {}, []
    while len(ends) < len(ranks):
        clock.now_ns += step_ms * MS
        for _, end_step in (each for each in in_flight if each[0] <= clock()):
            for rank in ranks:
                rank.guard.accept_proposal(end_step)
        for rank, rate in zip(ranks, rates, strict=True):
            if rank not in ends and rank.end_step(rate * step_ms * 1000):
                ends[rank] = rank.steps.current
            in_flight += [(clock() + latency_ms * MS, step) for step in rank.proposals]
            rank.proposals.clear()
    (agreed,) = {rank.guard.end_step for rank in ranks}
    assert agreed > 10
    assert set(ends.values()) <= {agreed, agreed + 1}
    heaviest = ranks[rates.index(max(rates))]
    assert ends[heaviest] == agreed
    assert heaviest.share <= 1 or agreed == 11
    assert heaviest.share >= 0.5


def test_a_window_that_fits_is_left_alone(clock):
    (by_time,) = warm_ranks(clock, 1, 10 * MS, window_ns=1050 * MS)
    (by_steps,) = warm_ranks(clock, 1, 0, wanted=range(10, 105))
    for _ in range(95):
        clock.now_ns += 10 * MS
        assert not by_time.end_step(MB // 2)
        assert not by_steps.end_step(MB // 2)
    assert (by_time.proposals, by_steps.proposals, by_time.share) == ([], [], 0.95)


def test_a_long_step_is_not_cut_short_for_its_activations(clock):
    (rank,) = warm_ranks(clock, 1, 100 * MS)
    clock.now_ns += 100 * MS
    rank.end_step(MB)
    rank.own_bytes += 3000 * MB
    assert not rank.run_without_steps(0, 60 * S)


def test_an_evaluation_is_cut_short_at_the_budget(clock):
    (rank,) = warm_ranks(clock, 1, 100 * MS)
    clock.now_ns += 100 * MS
    rank.end_step(MB)
    assert rank.run_without_steps(30 * MB, 60 * S)
    assert (rank.proposals, rank.share) == ([0], pytest.approx(1, abs=0.15))


def test_the_first_step_is_recorded_whole_though_recording_slows_it(clock):
    (rank,) = warm_ranks(clock, 1, S)
    assert not rank.run_without_steps(50 * MB, 5 * S)
    assert rank.end_step(0)


@pytest.mark.parametrize("rate", [MB, 40 * MB, 300 * MB])
def test_a_job_without_steps_stops_just_within_the_budget(clock, rate):
    rank = Rank(clock)
    rank.begin(between_steps=False)
    assert rank.run_without_steps(rate, 3600 * S)
    assert 0.8 < rank.share <= 1


def test_a_rank_with_steps_names_one_when_a_rank_without_has_stopped(clock):
    (stepping,), other = warm_ranks(clock, 1, 100 * MS), Rank(clock)
    other.begin(between_steps=False)
    assert (stepping.guard.accept_proposal(0), stepping.proposals) == (False, [16])
    assert other.guard.accept_proposal(0)


def test_a_rank_that_never_reaches_the_agreed_step_stops_all_the_same(clock):
    (rank,) = warm_ranks(clock, 1, 100 * MS)
    clock.now_ns += 100 * MS
    rank.end_step(0)
    rank.guard.accept_proposal(5000)
    assert rank.run_without_steps(0, 2 * S)


@pytest.mark.parametrize("seed", range(20))
def test_the_jobs_own_buffers_are_not_taken_for_the_recording(seed):
    chance, recorded = random.Random(seed), 0
    buffer_bytes, buffers = chance.randrange(20 * MB, 300 * MB), chance.randrange(4)
    growth = HeapGrowth(buffers * buffer_bytes, 0)
    for look in range(1, 500):
        if chance.random() < 0.2:
            buffers = chance.randrange(4)
        recorded += 100_000
        growth.update(buffers * buffer_bytes + recorded, look * 40 * MS)
    assert growth.bytes == pytest.approx(recorded, rel=0.2)


def test_memory_that_the_job_fills_slowly_and_frees_at_once_does_not_add_up():
    growth = HeapGrowth(0, 0)
    for look in range(1, 501):
        growth.update(look % 20 * MB, look * 40 * MS)
    assert growth.bytes == 0


def test_growth_that_is_too_quick_for_a_recording_counts_if_it_goes_on():
    growth = HeapGrowth(0, 0)
    for look in range(1, 40):
        growth.update(look * 20 * MB, look * 40 * MS)
    assert growth.bytes > 200 * MB
