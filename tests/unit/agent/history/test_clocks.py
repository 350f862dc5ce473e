"""Aligning past instants with a coordinator's clock, from the probes that it sent."""

import random
from bisect import bisect_right
from itertools import accumulate

import pytest

from tests.support.virtual_process import HOUR_NS, S
from xbaton_agent._history.logs.clocks import ClockLog
from xbaton_core.clock.offsets import MAX_DRIFT_PPM

MS = 10**6
_SPAN_NS, _PIECE_NS = 300 * S, 7 * S


class Coordinator:
    """Its clock changes pace every few seconds, and jumps at `steps`, as if we had been frozen."""

    def __init__(self, chance, steps=()):
        self._chance, self._steps = chance, steps
        ppms = [MAX_DRIFT_PPM, -MAX_DRIFT_PPM, 20]
        bias = chance.choice(ppms)
        self._ppms = [chance.choice([*ppms, bias, bias]) for _ in range(_SPAN_NS // _PIECE_NS + 2)]
        drifts_ns = (ppm * _PIECE_NS // 10**6 for ppm in self._ppms)
        self._offsets_ns = list(accumulate(drifts_ns, initial=chance.randrange(10**15)))

    def offset_ns(self, ours_ns):
        piece, rest_ns = divmod(ours_ns, _PIECE_NS)
        stepped_ns = sum(by_ns for _, by_ns in self._steps[: bisect_right(self._steps, (ours_ns,))])
        return self._offsets_ns[piece] + self._ppms[piece] * rest_ns // 10**6 + stepped_ns

    def probe(self, log, at_ns, clock_id="daemon"):
        """Send four probes in a row, over a path that is not as long both ways."""
        for _ in range(3):
            answered_ns = at_ns + self._chance.randrange(MS)
            next_ns = answered_ns + self._chance.randrange(MS // 5)
            sent_ns, next_sent_ns = (each + self.offset_ns(each) for each in (at_ns, next_ns))
            log.add(clock_id, sent_ns, answered_ns, next_sent_ns)
            at_ns = next_ns

    def error_ns(self, past, start_ns, now_ns):
        """The worst error of an instant between these two."""
        instants_ns = range(start_ns, now_ns, S // 2)
        truths_ns = (t + self.offset_ns(t) - self.offset_ns(now_ns) for t in instants_ns)
        corrected_ns = (past.corrected(each, now_ns) for each in instants_ns)
        return max(abs(a - b) for a, b in zip(truths_ns, corrected_ns, strict=True))


def probed(coordinator, instants_ns, keep_ns=HOUR_NS):
    log = ClockLog(keep_ns)
    for at_ns in instants_ns:
        coordinator.probe(log, at_ns)
    return log


@pytest.mark.parametrize("has_steps", [False, True])
def test_the_past_is_aligned_within_the_stated_bound(has_steps):
    for seed in range(60):
        chance = random.Random(seed)
        count = chance.choice([2, 10, 60, 200] if has_steps else [0, 1, 2, 10, 60, 200])
        probes_ns = sorted(chance.randrange(_SPAN_NS - S) for _ in range(count))
        steps = []
        if has_steps:  # Only a step between two probes, and larger than any drift, can be seen.
            steps = [
                (chance.randrange(probes_ns[0] + S, probes_ns[-1]), chance.randrange(S, 9 * S))
            ]
        coordinator = Coordinator(chance, steps)
        past, start_ns = probed(coordinator, probes_ns).past("daemon"), chance.randrange(200 * S)
        bound_ns = past.bound_ns(start_ns, _SPAN_NS)
        assert coordinator.error_ns(past, start_ns, _SPAN_NS) <= bound_ns, seed


@pytest.mark.parametrize(
    ("steps", "start_ns", "clock_id", "bound_ms"),
    [
        ([], 0, "daemon", 3),
        ([], 0, "another", 150),
        ([(52 * S, 2 * S)], 0, "daemon", 2000),
        ([(52 * S, 2 * S)], 60 * S, "daemon", 3),
    ],
)
def test_the_bound_is_no_wider_than_it_must_be(steps, start_ns, clock_id, bound_ms):
    log = probed(Coordinator(random.Random(0), steps), range(0, _SPAN_NS + 1, 5 * S))
    assert log.past(clock_id).bound_ns(start_ns, _SPAN_NS) <= (1.01 * bound_ms + 1) * MS


def test_frequent_probes_keep_few_readings_that_reach_back_far_enough():
    log = probed(Coordinator(random.Random(0)), range(0, _SPAN_NS + 1, S // 2), keep_ns=100 * S)
    readings = log.past("daemon").readings
    assert len(readings) < 30
    assert readings[0].taken_ns <= _SPAN_NS - 100 * S


def test_many_commands_do_not_push_out_the_readings_of_a_daemon():
    log = probed(coordinator := Coordinator(random.Random(0)), range(0, 100 * S, 5 * S))
    for number in range(20):
        coordinator.probe(log, 100 * S + number * S // 10, f"command {number}")
    assert len(log.past("daemon").readings) == 20


@pytest.mark.parametrize(("clock_id", "next_sent_ns"), [("", 2 * S), ("daemon", 0)])
def test_probes_without_a_clock_or_out_of_order_are_ignored(clock_id, next_sent_ns):
    (log := ClockLog(HOUR_NS)).add(clock_id, S, S, next_sent_ns)
    assert log.past(clock_id).readings == []
