import struct

import numpy as np
from hypothesis import strategies as st

from tests.support.sampling import sampled
from xbaton_protos.xplane_pb2 import XEvent, XLine, XStat
from xbaton_xspace._format.wire import encode_varint
from xbaton_xspace._format.wire_columns import (
    PADDING,
    ByteColumn,
    delimited_fields,
    fixed64_fields,
    join,
    join_runs,
    read_varints,
    stack,
    varint_fields,
    varints,
)

STRINGS = st.binary(max_size=4) | st.binary(max_size=40) | st.binary(min_size=100, max_size=300)


def test_varints_of_every_length_match_those_made_one_by_one():
    for bits in range(65):
        values = [0, *(2**n + d for n in range(bits) for d in (-1, 0)), 2**bits - 1]
        found = varints(np.array(values, np.uint64), b"tag").tolist()
        assert found == [b"tag" + encode_varint(value) for value in values]


def test_fixed_fields_hold_floats_and_integers_as_they_are():
    assert fixed64_fields(2, np.array([1.5])).tolist() == [b"\x11" + struct.pack("<d", 1.5)]
    assert fixed64_fields(47, np.array([-2])).tolist() == [b"\xf9\x02" + struct.pack("<q", -2)]


@sampled(20, 200, st.lists(st.tuples(STRINGS, STRINGS, st.booleans()), max_size=12), STRINGS)
def test_joining_concatenates_each_row(rows, constant):
    first, second = (ByteColumn.of([row[n] for row in rows]) for n in (0, 1))
    mask = np.array([row[2] for row in rows], bool)
    joined = join(first, constant, second.only_where(mask), first)
    assert joined.tolist() == [a + constant + b * is_kept + a for a, b, is_kept in rows]


def test_stacked_rows_can_be_reordered_and_joined_in_runs():
    rows = stack([ByteColumn.of([b"a", b"bb"]), varints(np.array([99, 100]))])
    runs = join_runs(rows[np.array([3, 0, 2, 1, 1])], np.array([2, 0, 3]))
    assert runs.tolist() == [b"da", b"", b"cbbbb"]


@sampled(10, 50, st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), STRINGS), max_size=9))
def test_protobuf_parses_nested_fields(rows):
    numbers = np.array([number for number, _ in rows], np.int64)
    stats = delimited_fields(4, *delimited_fields(6, ByteColumn.of([text for _, text in rows])))
    line = XLine.FromString(join(*delimited_fields(4, varint_fields(2, numbers), *stats)).tobytes())
    assert list(line.events) == [XEvent(offset_ps=n, stats=[XStat(bytes_value=b)]) for n, b in rows]


def test_varints_of_every_length_are_read_back():
    values = [0, *(2**n + d for n in range(64) for d in (-1, 0)), 2**64 - 1]
    for wanted in values, values + [1] * len(values):  # Mostly long ones, and mostly short ones.
        column = ByteColumn.of([*map(encode_varint, wanted), PADDING])
        found, afters = read_varints(column.octets, column.starts[:-1])
        assert found.view(np.uint64).tolist() == wanted
        assert afters.tolist() == column.starts[1:].tolist()
