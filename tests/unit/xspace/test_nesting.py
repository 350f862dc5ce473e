"""The vectorised algorithms on spans, each against the plain way of doing the same."""

import random

import numpy as np
import pytest

from xbaton_xspace._format.lanes import Lanes
from xbaton_xspace._format.nesting import NO_SPAN, innermost_at, lanes_of, order_of
from xbaton_xspace._format.ties import delays_ps

pytestmark = pytest.mark.parametrize("count", [0, 1, 2, 7, 64, 300])


def spans_in_order(count, seed):
    rng = random.Random(seed)
    starts = [rng.randrange(1 + count * rng.choice([1, 9])) for _ in range(count)]
    spans = [(start, start + rng.choice([0, 1, 2, 3, 8, 90])) for start in starts]
    return sorted(spans, key=lambda span: (span[0], -span[1]))


def columns(spans):
    return np.array(spans, np.int64).reshape(-1, 2).T


def test_spans_are_ordered_by_start_and_outermost_first(count):
    spans = spans_in_order(count, 0)
    shuffled = random.Random(0).sample(spans, count)
    assert [shuffled[index] for index in order_of(*columns(shuffled))] == spans


def test_the_innermost_span_is_the_last_that_is_open(count):
    spans, instants = spans_in_order(count, 1), range(-1, 3 * count + 5)
    expected = [
        max((n for n, (start, end) in enumerate(spans) if start <= at < end), default=NO_SPAN)
        for at in instants
    ]
    assert innermost_at(*columns(spans), np.array(instants)).tolist() == expected


def test_lanes_are_those_of_placing_each_span_in_turn(count):
    for seed in range(20):
        spans, place = spans_in_order(count, seed), Lanes().place
        lanes = lanes_of(*columns(spans))
        assert ([0] * count if lanes is None else lanes.tolist()) == [place(*it) for it in spans]


def test_delays_part_all_ends_and_keep_spans_nested(count):
    place = Lanes().place
    nested = [span for span in spans_in_order(count, 2) if not place(*span)]
    delays = delays_ps(*columns(nested))
    moved = (columns(nested) * 1000 + (0 if delays is None else delays)).T.tolist()
    ends = [end for start, end in moved if end > start]
    assert len(set(ends)) == len(ends)
    assert lanes_of(*columns(sorted(moved, key=lambda span: (span[0], -span[1])))) is None
    assert [(start // 1000, end // 1000) for start, end in moved] == nested
