"""Separating sources that were recorded at different times, and so cannot be compared.

Plain files carry their hosts' own clocks, which may be wrong, so a short distance proves nothing.
But one worker's or one host's traces share a clock: if they do not overlap, they are two captures.
"""

import math
import re
from collections.abc import Iterator, Sequence

from xbaton_xspace._analysis.reduce.sources import SourceProfile

_MAX_CLOCK_ERROR_NS = 120 * 10**9
# PyTorch's handler for TensorBoard names each cycle's file `<worker>.<time>`.
_CYCLE = re.compile(r"(.+)\.\d+")


def by_capture(
    sources: Sequence[SourceProfile], *, ran_together: bool
) -> Iterator[list[SourceProfile]]:
    """Group sources by capture. `ran_together`: their step numbers agree, so distrust clocks."""
    if any(source.start_ns is None for source in sources):
        yield list(sources)
        return
    tolerance_ns = math.inf if ran_together else _MAX_CLOCK_ERROR_NS
    captures: list[list[int]] = []
    clock_ends_ns: dict[object, int] = {}
    capture_end_ns = 0
    for start_ns, end_ns, index in sorted((*_span_ns(it), n) for n, it in enumerate(sources)):
        clocks = _clocks_of(sources[index])
        is_repeat = any(clock_ends_ns.get(clock, math.inf) <= start_ns for clock in clocks)
        if not captures or is_repeat or start_ns - capture_end_ns > tolerance_ns:
            captures.append([])
            clock_ends_ns, capture_end_ns = {}, end_ns
        captures[-1].append(index)
        capture_end_ns = max(capture_end_ns, end_ns)
        clock_ends_ns |= {clock: max(end_ns, clock_ends_ns.get(clock, 0)) for clock in clocks}
    for indexes in captures:
        yield [sources[index] for index in sorted(indexes)]


def _span_ns(source: SourceProfile) -> tuple[int, int]:
    start_ns, steps = source.start_ns or 0, source.profile.steps
    if source.stop_ns:
        return start_ns, source.stop_ns
    # A merged file keeps one start and one end for all its sources.
    if not len(steps) and (bins := source.profile.activity):
        first_ns = start_ns + round(bins.start_ms * 1e6)
        return first_ns, first_ns + round(len(bins.bins) * bins.bin_ms * 1e6)
    return start_ns + int(steps.starts_ns[0]), start_ns + int(steps.ends_ns[-1])


def _clocks_of(source: SourceProfile) -> list[tuple[str, object]]:
    """Return keys that a source shares with any other that was recorded on the same clock."""
    cycle = _CYCLE.fullmatch(source.name)
    keys = {"host": source.host, "rank": source.rank, "worker": cycle and cycle[1]}
    return [(kind, value) for kind, value in keys.items() if value is not None]
