"""The quick ways, against the slow and obvious ones."""

import math
import statistics

import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.sampling import sampled
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._analysis import significance
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.significance import minus_peers
from xbaton_xspace._format.columns import columns
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.wire import MemoryData

SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), max_size=12)
INT64 = st.one_of(st.integers(0, 300), st.integers(-(2**63), 2**63 - 1))


def intervals(spans):
    rows = [(start, start + length, label) for label, (start, length) in enumerate(spans)]
    return Intervals(*np.array(rows, np.int64).reshape(-1, 3).T)


def owners(pieces):
    """By instant, the label of the one piece that holds it."""
    rows = zip(pieces.starts_ns, pieces.ends_ns, pieces.labels, strict=True)
    pairs = [(at, label) for start, end, label in rows for at in range(start, end)]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def instants(spans):
    return {at for start, length in spans for at in range(start, start + length)}


@sampled(10, 100, SPANS)
def test_each_instant_belongs_to_the_innermost_event(spans):
    nested = []
    for start, length in spans:
        new = instants([(start, length)])
        if all(
            new <= old or old <= new or not new & old for old in (instants([n]) for n in nested)
        ):
            nested.append((start, length))
    inner_last = sorted(range(len(nested)), key=lambda label: -nested[label][1])
    expected = {at: label for label in inner_last for at in instants([nested[label]])}
    assert owners(intervals(nested).innermost()) == expected


@sampled(10, 100, SPANS, SPANS)
def test_overlapping_events_are_counted_once(ours, theirs):
    assert set(owners(intervals(ours).innermost())) == instants(ours)
    once = intervals(ours).disjoint()
    assert set(owners(once)) == instants(ours)
    assert set(owners(once.outside(intervals(theirs)))) == instants(ours) - instants(theirs)
    frames = intervals(theirs).disjoint()
    expected = [
        len(instants(ours) & set(range(*f)))
        for f in zip(frames.starts_ns, frames.ends_ns, strict=True)
    ]
    assert once.time_in(frames).tolist() == expected


@sampled(
    10,
    100,
    st.lists(st.tuples(INT64, INT64, INT64), min_size=1, max_size=20),
    st.sampled_from([1, 3000]),
)
def test_columns_hold_what_the_events_do(numbers, repeats):
    space = XSpace()
    line = space.planes.add().lines.add(id=3, name="thread", timestamp_ns=5)
    for key, offset_ps, duration_ps in numbers:
        event = line.events.add(metadata_id=key, offset_ps=offset_ps, duration_ps=duration_ps)
        event.stats.add(metadata_id=1, str_value="\x22\x08\x10")
    line.events.extend(list(line.events) * (repeats - 1))
    data = MemoryData(space.SerializeToString())
    runs = list(columns(data, read_outline(data).planes[0].lines[0]))
    found = np.hstack([[run.metadata_ids, run.offsets_ps, run.durations_ps] for run in runs])
    assert np.array_equal(found.T, np.tile(np.array(numbers, np.int64), (repeats, 1)))
    assert runs[-1].event(len(runs[-1].is_timed) - 1) == line.events[-1]


@sampled(
    10,
    100,
    st.lists(st.tuples(st.none() | st.integers(0, 5), st.booleans()), min_size=2, max_size=7),
)
def test_the_peers_median_leaves_the_source_itself_out(rows):
    rows[0] = rows[0][0], True
    own = np.array([[math.nan if value is None else value] for value, _ in rows], float)
    found = minus_peers(own, np.array([is_peer for _, is_peer in rows]))[:, 0]
    for row, (value, _) in enumerate(rows):
        peers = [
            v for at, (v, is_peer) in enumerate(rows) if is_peer and at != row and v is not None
        ]
        expected = value - statistics.median(peers) if peers and value is not None else math.nan
        assert found[row] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 30])
def test_students_tail_agrees_with_its_integral(degrees):
    """With t = sqrt(degrees) * tan(angle), the density is a power of the angle's cosine."""
    nodes, weights = np.polynomial.legendre.leggauss(60)

    def area_from(angle):
        half = (math.pi / 2 - angle) / 2
        return half * weights @ np.cos(angle + half * (nodes + 1)) ** (degrees - 1)

    for t in -2, 0, 0.5, 3, 12:
        expected = area_from(math.atan(t / math.sqrt(degrees))) / area_from(-math.pi / 2)
        assert significance.student_tail(t, 1, degrees) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("own", "total", "sources"), [(7, 7, 2), (5, 9, 4), (40, 300, 1000)])
def test_the_binomial_tail_agrees_with_exact_counting(own, total, sources):
    ways = sum(math.comb(total, n) * (sources - 1) ** (total - n) for n in range(own, total + 1))
    assert significance.binomial_tail(own, total, sources) == pytest.approx(
        ways / sources**total, abs=0, rel=1e-6
    )
