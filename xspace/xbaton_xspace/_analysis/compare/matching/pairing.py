"""Pairing a source's calls of one collective with another member's, the anchors.

Most traces give a collective no sequence number, and each source's trace starts at a different one.
But all members leave a collective at about the same moment, so they are matched by their ends.
Where several are under way at once, as DDP's buckets are, their order tells more than their ends.

Each function works on many sources at once: an array has a row for each, and a column for a call.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.rows import Array
from xbaton_xspace._format.columns import Ints


class CallTable(NamedTuple):
    """Each row is sorted by end."""

    starts_ns: Ints
    ends_ns: Ints

    def rows(self, rows: Ints) -> "CallTable":
        return CallTable(self.starts_ns[rows], self.ends_ns[rows])

    def at(self, columns: Ints) -> "CallTable":
        return CallTable(_at(self.starts_ns, columns), _at(self.ends_ns, columns))


def pair_up(own: CallTable, anchors: CallTable, bounds_ns: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """Return each anchor's partner in `own`, and whether it truly is one. A pair must overlap."""
    partners, is_mutual = _nearest_ends(own.ends_ns, anchors.ends_ns)
    nearest = own.at(partners)
    slacks_ns = bounds_ns[:, None] + 2 * _median(
        np.abs(nearest.ends_ns - anchors.ends_ns), is_mutual
    )
    is_paired = is_mutual & _overlap(nearest, anchors, slacks_ns)
    most = min(own.ends_ns.shape[1], anchors.ends_ns.shape[1])
    if len(rows := np.flatnonzero((is_paired.sum(1) < most) & is_mutual.any(1))):
        own, anchors = own.rows(rows), anchors.rows(rows)
        in_turn, exists = _by_turn(own, anchors, partners[rows], is_mutual[rows])
        fits = exists & _overlap(own.at(in_turn), anchors, slacks_ns[rows])
        better = fits.sum(1) > is_paired[rows].sum(1)
        partners[rows[better]], is_paired[rows[better]] = in_turn[better], fits[better]
    return partners, is_paired


def _nearest_ends(ours_ns: Ints, theirs_ns: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """Return our nearest end to each of theirs, and whether that is in turn the nearest to ours."""
    firsts_ns = np.minimum(ours_ns[:, :1], theirs_ns[:, :1])
    lasts_ns = np.maximum(ours_ns[:, -1:], theirs_ns[:, -1:])
    # With the rows laid end to end, one search serves them all.
    offsets_ns = np.cumsum(lasts_ns - firsts_ns + 1, 0) - lasts_ns
    ours_ns, theirs_ns = ours_ns + offsets_ns, theirs_ns + offsets_ns
    ours, theirs = _nearest(ours_ns, theirs_ns), _nearest(theirs_ns, ours_ns)
    is_mutual = theirs.ravel()[ours] == np.arange(theirs_ns.size).reshape(theirs_ns.shape)
    return ours - _row_firsts(ours_ns), is_mutual


def _nearest(ordered: Ints, values: Ints) -> Ints:
    """Return indexes into the flattened `ordered`."""
    flat, firsts = ordered.ravel(), _row_firsts(ordered)
    after = np.minimum(np.searchsorted(flat, values), firsts + ordered.shape[1] - 1)
    before = np.maximum(firsts, after - 1)
    return np.asarray(np.where(values - flat[before] <= flat[after] - values, before, after))


def _by_turn(
    own: CallTable, anchors: CallTable, partners: Ints, is_mutual: NDArray[np.bool_]
) -> tuple[Ints, NDArray[np.bool_]]:
    """Pair calls in the order of their starts, as many turns apart as most nearest ends are."""
    our_order, their_turns = np.argsort(own.starts_ns), np.argsort(np.argsort(anchors.starts_ns))
    ahead = _median(their_turns - _at(np.argsort(our_order), partners), is_mutual)
    turns = their_turns - np.rint(ahead).astype(np.int64)
    possible = np.clip(turns, 0, our_order.shape[1] - 1)
    return _at(our_order, possible), turns == possible


def _overlap(ours: CallTable, theirs: CallTable, slacks_ns: Floats) -> NDArray[np.bool_]:
    last_starts_ns = np.maximum(ours.starts_ns, theirs.starts_ns)
    overlap = last_starts_ns <= np.minimum(ours.ends_ns, theirs.ends_ns) + slacks_ns
    # Calls that only touch are two different ones.
    longest_ns = np.maximum(ours.ends_ns - ours.starts_ns, theirs.ends_ns - theirs.starts_ns)
    is_near = np.abs(ours.ends_ns - theirs.ends_ns) < 0.9 * longest_ns + slacks_ns
    return np.asarray(overlap & is_near)


def _median(table: Ints, is_counted: NDArray[np.bool_]) -> Floats:
    """Return a column with the median of each row's counted values."""
    ordered, counts = np.sort(np.where(is_counted, table, np.inf)), is_counted.sum(1, keepdims=True)
    return np.asarray((_at(ordered, (counts - 1) // 2) + _at(ordered, counts // 2)) / 2)


def _at(table: Array, columns: Ints) -> Array:
    return np.take(table, _row_firsts(table) + columns)


def _row_firsts(table: Array) -> Ints:
    return np.arange(0, table.size, table.shape[1])[:, None]
