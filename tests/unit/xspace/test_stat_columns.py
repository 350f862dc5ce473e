"""Reading one stat of many events at once gives what protobuf's own parser gives."""

from hypothesis import strategies as st

from tests.support.sampling import sampled
from xbaton_protos.xplane_pb2 import XEvent, XStat
from xbaton_xspace._format.stat_columns import ABSENT, read_integers, read_texts
from xbaton_xspace._format.stats import stat_value

NAMES = {7: "seven"}
KEYS = st.sampled_from([1, 2, 129, 70_000])
VALUES = st.one_of(
    st.tuples(st.just("int64_value"), st.integers(-(2**63), 2**63 - 1)),
    st.tuples(st.just("uint64_value"), st.integers(0, 2**63 - 1)),
    st.tuples(st.just("double_value"), st.floats(-1e18, 1e18)),
    st.tuples(st.just("ref_value"), st.just(7)),
    st.tuples(st.just("str_value"), st.sampled_from(["", '"\x04\x08\x01\x18\x05', "é" * 200])),
)


def event_with(stats):
    listed = [XStat(metadata_id=key, **{kind: value}) for key, (kind, value) in stats.items()]
    return XEvent(metadata_id=34, offset_ps=2**40, stats=listed)


EVENTS = st.lists(st.dictionaries(KEYS, VALUES).map(event_with) | st.just(XEvent()), max_size=8)


def values_of(events, key):
    found = ([stat for stat in event.stats if stat.metadata_id == key] for event in events)
    return [stat_value(stats[0], NAMES) if stats else None for stats in found]


@sampled(20, 200, events=EVENTS, key=KEYS)
def test_numbers_are_read_and_all_else_is_absent(events, key):
    found = read_integers([each.SerializeToString() for each in events], key)
    expected = [int(it) if isinstance(it, int | float) else ABSENT for it in values_of(events, key)]
    assert found.tolist() == expected


@sampled(20, 200, events=EVENTS, key=KEYS)
def test_texts_are_read_whether_shared_or_not(events, key):
    codes = {}
    found = read_texts([each.SerializeToString() for each in events], key, NAMES, codes)
    texts = [None if code == ABSENT else list(codes)[code] for code in found]
    assert texts == [None if it is None else str(it) for it in values_of(events, key)]


def test_a_number_that_is_not_finite_is_absent():
    events = [event_with({1: ("double_value", float(it))}) for it in ("nan", "inf", "3")]
    found = read_integers([each.SerializeToString() for each in events], 1)
    assert found.tolist() == [ABSENT, ABSENT, 3]
