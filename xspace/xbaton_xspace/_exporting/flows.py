"""Turning the stats by which XProf links events into arrows."""

import numpy as np

from xbaton_xspace._exporting.arguments import UINT, Arguments
from xbaton_xspace._exporting.batches import Flows
from xbaton_xspace._format import arrows
from xbaton_xspace._format.arrows import Direction
from xbaton_xspace._format.wire_columns import Bools, Integers, Ints

NAMES = (
    *(arrows.CORRELATION, arrows.FLOW, arrows.PRODUCER, arrows.CONSUMER),
    *(arrows.PRODUCER_TYPE, arrows.CONSUMER_TYPE),
)
"""The names of those stats. They must have the first codes, in this order."""
_CORRELATION, _FLOW, _PRODUCER, _CONSUMER, _PRODUCER_TYPE, _CONSUMER_TYPE = range(len(NAMES))


def find_flows(
    arguments: Arguments, is_own: Bools, source_number: int, *, is_device: bool
) -> tuple[Flows, Ints]:
    """Return the arrows, and the rows of the arguments that they replace.

    Only an event's own arguments make arrows, and not those that it shares with all of its name.
    """
    rows = (arguments.name_codes < len(NAMES)).nonzero()[0]
    if not len(rows):
        return Flows(rows, rows, rows), rows
    stats = arguments[rows]
    is_id = stats.name_codes < _PRODUCER_TYPE
    is_link = is_id & (stats.types <= UINT) & is_own[rows]
    # Each stat has a cell in a table of events by names.
    cells = stats.owners * len(NAMES) + stats.name_codes
    shape = stats.owners[-1] + 1, len(NAMES)
    is_replaced = np.zeros(shape, bool)
    is_replaced.put(cells[is_link], True)
    is_replaced[stats.owners[is_id], _PRODUCER_TYPE:] = True
    type_numbers = np.zeros(shape, np.int64)
    type_numbers.put(cells[~is_id], (stats.bits * (stats.types <= UINT))[~is_id])
    links = stats[is_link]
    link_types = type_numbers.take(cells[is_link] + _PRODUCER_TYPE - _PRODUCER)
    flows = _flows(links, link_types, source_number, is_device=is_device)
    return flows, rows[is_replaced.take(cells)]


def _flows(links: Arguments, link_types: Ints, source_number: int, *, is_device: bool) -> Flows:
    names, values, is_unsigned = links.name_codes, links.bits, links.types == UINT
    is_flow = names == _FLOW
    is_start = (names == _PRODUCER) | (names == _CORRELATION) & (not is_device)
    directions = np.where(is_start, Direction.OUT.value, Direction.IN.value)
    if is_flow.any():
        stated = np.where(values & 3, values & 3, Direction.THROUGH.value)
        directions = np.where(is_flow, stated, directions)
        flow_ids = np.where(is_unsigned, values >> 2 & 2**62 - 1, values >> 2)
        values = np.where(is_flow, flow_ids, values)
    # A producer and its consumer share an id, and all other names have ids of their own.
    families = source_number * len(NAMES) + np.minimum(names, _PRODUCER)
    flows = Flows(links.owners, _hash(families, link_types, values), directions)
    if not (is_launch := link_types == arrows.LAUNCH_TYPE).any():
        return flows
    # An edited merge repeats each correlation id as a launch, which is the same arrow.
    keys = _hash(links.owners, values)
    is_repeat = is_launch & np.isin(keys, keys[names == _CORRELATION])
    return Flows(*(column[~is_repeat] for column in flows))


def _hash(*columns: Integers) -> Ints:
    """Mix each row into 63 bits, with SplitMix64's constants. Unlike a table it needs no memory."""
    mixed: Integers = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed = (mixed ^ column.astype(np.uint64)) + 0x9E37_79B9_7F4A_7C15
        mixed = (mixed ^ mixed >> 30) * 0xBF58_476D_1CE4_E5B9
        mixed = (mixed ^ mixed >> 27) * 0x94D0_49BB_1331_11EB
        mixed ^= mixed >> 31
    return (mixed >> 1).astype(np.int64)
