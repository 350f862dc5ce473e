"""Working in chunks must give what the methods of `Intervals` give."""

import numpy as np
import pytest

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import breakdown, chunks
from xbaton_xspace._analysis.reduce.breakdown import Layer
from xbaton_xspace._analysis.reduce.costs import Tally
from xbaton_xspace._format.nesting import lanes_of


@pytest.fixture(params=range(5))
def rng(request, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_INTERVALS", 7)
    return np.random.default_rng(request.param)


def scattered(rng, count):
    starts = rng.integers(0, 400, count)
    ends = starts + rng.choice([0, 1, 2, 3, 9, 70], count)
    return Intervals(starts, ends, rng.integers(0, 5, count)).in_order()


def listed(intervals):
    return np.array([intervals.starts_ns, intervals.ends_ns, intervals.labels]).T.tolist()


def test_layers_are_joined_as_a_whole(rng):
    layers = [scattered(rng, count).disjoint() for count in (90, 0, 1, 40)]
    joined, others = Intervals.joined(layers), scattered(rng, 50)
    assert listed(chunks.union(layers)) == listed(joined.disjoint())
    assert listed(chunks.gaps(layers)) == listed(joined.gaps())
    assert listed(chunks.outside(others, *layers)) == listed(others.outside(*layers))


def test_the_innermost_interval_may_have_begun_in_an_earlier_chunk(rng):
    spans = scattered(rng, 200)
    nested = spans[lanes_of(spans.starts_ns, spans.ends_ns) == 0]
    assert listed(chunks.innermost(nested)) == listed(nested.innermost())
    assert len(chunks.innermost(nested[nested.lengths_ns == 0])) == 0


def test_tables_do_not_depend_on_the_size_of_chunks(rng, monkeypatch):
    one, offsets = scattered(rng, 60).disjoint(), range(0, 2500, 500)
    events = Intervals.joined(
        [Intervals(one.starts_ns + at, one.ends_ns + at, one.labels) for at in offsets]
    )
    steps = Intervals(np.array(offsets), np.array(offsets) + 500, np.arange(5))
    layers = [Layer("op", events[events.labels % 2 == odd], "abcde") for odd in (0, 1)]

    def tables():
        found = breakdown.by_name(layers, steps) | breakdown.by_position(layers, steps)
        means_ms = Tally(events, steps, 5).means_ms.tolist()
        return {key: (it.used, it.times_ns.tolist()) for key, it in found.items()}, means_ms

    in_chunks = tables()
    monkeypatch.setattr(chunks, "CHUNK_INTERVALS", 10**6)
    assert in_chunks == tables()
    assert any(key.is_by_position for key in in_chunks[0])
