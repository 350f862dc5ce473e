"""Giving each span of a line a lane in which it nests, as the line arrives in batches."""

import numpy as np

from xbaton_xspace._format.lanes import Lanes
from xbaton_xspace._format.nesting import lanes_of
from xbaton_xspace._format.wire_columns import Ints

_NOTHING = np.empty(0, np.int64)


class LinePlacer:
    """Places one line's spans.

    Nearly every line needs only one lane, which is quick to check for a whole batch. Spans are
    placed one by one only from the first batch in which that check fails.
    """

    def __init__(self) -> None:
        self._open_starts_ns = self._open_ends_ns = _NOTHING
        self._lanes: Lanes | None = None

    def place(self, starts_ns: Ints, ends_ns: Ints) -> Ints:
        """Return the lanes of the line's next spans, which are in order of start."""
        count = len(starts_ns)
        if not self._lanes:
            starts_ns = np.concatenate((self._open_starts_ns, starts_ns))
            ends_ns = np.concatenate((self._open_ends_ns, ends_ns))
            if lanes_of(starts_ns, ends_ns) is None:
                is_open = ends_ns > starts_ns[-1]
                self._open_starts_ns, self._open_ends_ns = starts_ns[is_open], ends_ns[is_open]
                return np.zeros(count, np.int64)
            self._lanes = Lanes()
        lanes = map(self._lanes.place, starts_ns.tolist(), ends_ns.tolist())
        return np.fromiter(lanes, np.int64)[-count:]
