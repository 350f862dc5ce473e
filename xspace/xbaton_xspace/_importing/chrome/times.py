"""Placing a Chrome trace in time, and dropping the events whose times cannot be right."""

from array import array
from statistics import median_low

from xbaton_core.text import plural
from xbaton_xspace._format.builder import LineBuilder, TraceBuilder

# `baseTimeNanoseconds` may come after the events, whose times may be negative. Until the base is
# known, times count from this one.
PROVISIONAL_BASE_NS = 2**62

_MAX_DAYS = 40
_MAX_GAP_NS = _MAX_DAYS * 86_400 * 10**9
_SAMPLES = 1000


def drop_outliers(trace: TraceBuilder, base_ns: int | None, *, trusts_zero: bool) -> None:
    lines = [line for line in trace.lines() if line.starts_ns]
    zeros = set() if trusts_zero else _bogus_zeros(lines, base_ns)
    median_ns = _median_ns(lines, zeros)
    low_ns, high_ns = median_ns - _MAX_GAP_NS, median_ns + _MAX_GAP_NS
    at_zero = far = 0
    for line in lines:
        own_zeros = sum(map(line.starts_ns.count, zeros))
        if own_zeros or min(line.starts_ns) < low_ns or max(line.ends_ns) > high_ns:
            spans = enumerate(zip(line.starts_ns, line.ends_ns, strict=True))
            valid = (n for n, (a, b) in spans if low_ns <= a <= b <= high_ns and a not in zeros)
            kept = array("I", valid)
            at_zero += own_zeros
            far += len(line.starts_ns) - len(kept) - own_zeros
            line.retain(kept)
    if at_zero:
        trace.warnings.append(
            f"set aside {plural(at_zero, 'event')} with time zero, which the profiler failed to "
            "time; the time span comes from the rest"
        )
    if far:
        trace.warnings.append(
            f"set aside {plural(far, 'event')} more than {_MAX_DAYS} days from the rest"
        )


def apply_base(trace: TraceBuilder, base_ns: int | None) -> None:
    """Move the events from the provisional base to the real one."""
    later_ns = max((base_ns or 0) - PROVISIONAL_BASE_NS, -trace.span_ns()[0])
    for line in trace.lines():
        line.shift(later_ns)


def last_ns(trace: TraceBuilder) -> int:
    """Return the latest end of any event, ignoring those that will be dropped as outliers."""
    lines = list(trace.lines())
    high_ns = _median_ns(lines, {PROVISIONAL_BASE_NS}) + _MAX_GAP_NS
    return max((at for line in lines for at in line.ends_ns if at <= high_ns), default=0)


def _median_ns(lines: list[LineBuilder], zeros: set[int]) -> int:
    stride = sum(len(line.starts_ns) for line in lines) // _SAMPLES + 1
    sample = [at for line in lines for at in line.starts_ns[::stride] if at not in zeros]
    return median_low(sample or [_first_besides(lines, zeros) or PROVISIONAL_BASE_NS])


def _bogus_zeros(lines: list[LineBuilder], base_ns: int | None) -> set[int]:
    """Return the times that mean "unknown": zeros that lie far before all other events."""
    zeros = {PROVISIONAL_BASE_NS, PROVISIONAL_BASE_NS - (base_ns or 0)}
    if not any(zero in line.starts_ns for zero in zeros for line in lines):
        return set()
    first_ns = _first_besides(lines, zeros)
    gap_ns = 10**9 if base_ns else 3600 * 10**9
    return {zero for zero in zeros if first_ns and first_ns - zero > gap_ns}


def _first_besides(lines: list[LineBuilder], zeros: set[int]) -> int | None:
    return min((at for line in lines for at in line.starts_ns if at not in zeros), default=None)
