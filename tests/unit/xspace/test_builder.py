import itertools

import pytest
from hypothesis import strategies as st

from tests.support.sampling import sampled
from tests.support.traces import EPOCH_NS, built, environment_of, events_of
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.builder import TraceBuilder

VALUES = st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False) | st.text() | st.binary()
SPANS = st.tuples(st.integers(0, 50), st.integers(0, 20), st.dictionaries(st.text(), VALUES))


@sampled(10, 100, st.lists(SPANS, max_size=20))
def test_every_event_is_kept_and_each_lane_nests(spans):
    trace = TraceBuilder()
    for index, (start, duration, stats) in enumerate(spans):
        trace.plane().line(7, "main").add(str(index), EPOCH_NS + start, duration, stats)
    events = events_of(built(trace))
    by_index = sorted(events, key=lambda event: int(event.name))
    assert [(e.start_ns - EPOCH_NS, e.duration_ns, e.stats) for e in by_index] == spans
    for first, second in itertools.combinations(events, 2):
        end_ns = first.start_ns + first.duration_ns
        if first.line == second.line:
            assert first.start_ns <= second.start_ns
            assert second.start_ns >= end_ns or second.start_ns + second.duration_ns <= end_ns


def test_the_environment_has_the_window_and_the_rank_but_no_invented_date():
    dated, undated = TraceBuilder(), TraceBuilder()
    dated.rank, dated.window_ns = 0, (EPOCH_NS, EPOCH_NS + 9)
    undated.plane().line(1).add("lone \ud800", 500, 5)
    assert environment_of(built(dated)) == {
        "profile_start_time": EPOCH_NS,
        "profile_stop_time": EPOCH_NS + 9,
        "xbaton_rank": 0,
    }
    assert environment_of(built(undated)) == {}


def test_impossible_times_are_refused():
    trace = TraceBuilder()
    line = trace.plane().line(1)
    with pytest.raises(TraceError, match="impossible time"):
        line.add("op", 5, -1)
    line.add("op", 5)
    line.add("op", EPOCH_NS)
    with pytest.raises(TraceError, match="100 days"):
        built(trace)
