"""Spreading overlapping spans over lanes, so that the spans within each lane nest."""

from xbaton_xspace._errors import TraceError

MAX_LANES = 1000
_TOO_MANY = f"more than {MAX_LANES:,} events overlap on one thread without nesting"


class Lanes:
    def __init__(self) -> None:
        # For each lane, the end times of its open spans, outermost first.
        self._open_ends_ns: list[list[int]] = []

    def place(self, start_ns: int, end_ns: int) -> int:
        """Return the first lane in which the span nests. Spans must arrive in order of start."""
        for lane, open_ends_ns in enumerate(self._open_ends_ns):
            while open_ends_ns and open_ends_ns[-1] <= start_ns:
                open_ends_ns.pop()
            if not open_ends_ns or end_ns <= open_ends_ns[-1]:
                open_ends_ns.append(end_ns)
                return lane
        if len(self._open_ends_ns) == MAX_LANES:
            raise TraceError(_TOO_MANY)
        self._open_ends_ns.append([end_ns])
        return len(self._open_ends_ns) - 1
