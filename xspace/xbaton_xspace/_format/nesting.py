"""How the spans of one line nest, worked out for all of them at once.

The usual way is a stack of open spans, which takes Python code for each span. These functions
search a tree of maxima instead, one level at a time for all queries together.

Spans are "in order" when sorted by start, with an enclosing span before those inside it.
"""

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.lanes import Lanes

NO_SPAN = -1


def order_of(starts_ns: Ints, ends_ns: Ints) -> Ints:
    """Return the indexes that put spans in order. Equal spans stay as they are."""
    order = np.argsort(starts_ns, kind="stable")
    ascending_ns = starts_ns[order]
    repeats = ascending_ns[1:] == ascending_ns[:-1]
    tied = np.flatnonzero(np.append(repeats, False) | np.append(False, repeats))
    if len(tied):
        order[tied] = order[tied][np.lexsort((-ends_ns[order[tied]], ascending_ns[tied]))]
    return order


def innermost_at(starts_ns: Ints, ends_ns: Ints, instants_ns: Ints) -> Ints:
    """Return the last span that has begun and not ended at each instant. Spans are in order."""
    levels, hits = [ends_ns], []
    found = np.full(len(instants_ns), NO_SPAN)
    # Climb the tree. At each level, `counts` nodes lie to the left of what has been ruled out.
    queries, counts = np.arange(len(instants_ns)), np.searchsorted(starts_ns, instants_ns, "right")
    while len(queries := queries[counts > 0]):
        counts = counts[counts > 0]
        is_hit = levels[-1][counts - 1] > instants_ns[queries]
        hits.append(queries[is_hit])
        found[hits[-1]] = counts[is_hit] - 1
        queries, counts = queries[~is_hit], counts[~is_hit] >> 1
        levels.append(_parents(levels[-1]))
    # Descend from each hit, to the right wherever a span there is still open.
    queries = queries[:0]
    for level in range(len(hits) - 1, 0, -1):
        queries = np.concatenate([queries, hits[level]])
        lefts = 2 * found[queries]
        found[queries] = lefts + (levels[level - 1][lefts + 1] > instants_ns[queries])
    return found


def lanes_of(starts_ns: Ints, ends_ns: Ints) -> Ints | None:
    """Return the first lane in which each span nests, or None if all do. Spans are in order."""
    crosses = _is_crossed(starts_ns, ends_ns)
    if not crosses.any():
        return None
    # The other span of each crossing is the one that is crossed when time runs backwards.
    backwards = order_of(-ends_ns, -starts_ns)
    crosses[backwards] |= _is_crossed(-ends_ns[backwards], -starts_ns[backwards])
    lanes, place = np.zeros(len(starts_ns), np.int64), Lanes().place
    lanes[crosses] = np.fromiter(map(place, starts_ns[crosses].data, ends_ns[crosses].data), int)
    return lanes


def _is_crossed(starts_ns: Ints, ends_ns: Ints) -> NDArray[np.bool_]:
    """Whether a later span begins inside each span and ends after it. Spans are in order."""
    is_crossed = np.zeros(len(starts_ns), bool)
    spans = np.flatnonzero(starts_ns[1:] < ends_ns[:-1])
    level, limits_ns = ends_ns, ends_ns[spans]
    lows, highs = spans + 1, np.searchsorted(starts_ns, limits_ns)
    while len(spans):
        is_crossed[spans[np.maximum(level[lows], level[highs - 1]) > limits_ns]] = True
        level, lows, highs = _parents(level), (lows + 1) >> 1, highs >> 1
        going = np.flatnonzero(lows < highs)
        spans, limits_ns, lows, highs = spans[going], limits_ns[going], lows[going], highs[going]
    return is_crossed


def _parents(level: Ints) -> Ints:
    return np.maximum(level[:-1:2], level[1::2])
