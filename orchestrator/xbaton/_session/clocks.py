"""From two readings of a host's clock to the one offset that its traces are corrected by."""

from dataclasses import dataclass

from xbaton_core.clock.offsets import Reading
from xbaton_core.text import format_ns

_USUAL_DRIFT = 30e-6


@dataclass(frozen=True, slots=True)
class Correction:
    offset_ns: int
    bound_ns: int
    """Throughout the window, the true offset lies within this of `offset_ns`."""
    warnings: tuple[str, ...] = ()


def correct(
    before: Reading, after: Reading | None, start_ns: int, stop_ns: int, *, trust: bool
) -> Correction:
    """Bound the offset at both ends of the window, taking drift to keep its direction."""
    warnings = []
    first, last = before.at(start_ns), before.at(stop_ns)
    offset_ns = before.middle_ns
    if after is not None:
        at_start, at_stop = before.combined(after, start_ns), before.combined(after, stop_ns)
        if at_start and at_stop and before.combined(after, after.taken_ns):
            first, last = at_start, at_stop
            # Within what both ends admit or, if the clock drifted, within the gap between them.
            limits_ns = max(first.low_ns, last.low_ns), min(first.high_ns, last.high_ns)
            offset_ns = sorted([*limits_ns, _likeliest(before, after, (start_ns + stop_ns) // 2)])[
                1
            ]
        else:
            last = after.at(stop_ns)
            step = format_ns(after.middle_ns - before.middle_ns)
            warnings.append(
                f"its clock stepped by about {step} during the session, so events after the step "
                "are misplaced by that much; check its time service, and capture again"
            )
    if trust:
        offset_ns = 0
        if contrary := next(
            (each for each in (before, after) if each and not each.admits(0)), None
        ):
            measured = format_offset(contrary.middle_ns, contrary.distance_ns(contrary.middle_ns))
            warnings.append(
                f"its clock is trusted and left uncorrected, but it measured {measured} from the "
                "coordinator's; check its time service, or drop --trust-clocks"
            )
    bound_ns = max(first.distance_ns(offset_ns), last.distance_ns(offset_ns))
    return Correction(offset_ns, bound_ns, tuple(warnings))


def _likeliest(before: Reading, after: Reading, instant_ns: int) -> int:
    """The bound must allow for the worst drift, but the offset should expect the usual.

    So this fits a line through the two readings' middles, trusting each by how narrow it is, and
    the slope only as far as it stands out from their errors.
    """
    first, second = ((each.width_ns / 8) ** 2 + 1 for each in (before, after))
    apart_ns, change_ns = after.taken_ns - before.taken_ns, after.middle_ns - before.middle_ns
    slope = change_ns * apart_ns / (apart_ns**2 + (first + second) / _USUAL_DRIFT**2)
    weight = first / (first + second)
    from_centre_ns = instant_ns - before.taken_ns - weight * apart_ns
    return before.middle_ns + round(weight * change_ns + slope * from_centre_ns)


def format_offset(offset_ns: int, bound_ns: int) -> str:
    """Write an offset with the digits that its bound makes meaningful."""
    if abs(offset_ns) >= 10**9:
        offset = f"{offset_ns / 1e9:+,.6f} s"
    elif abs(offset_ns) >= 10**6:
        offset = f"{offset_ns / 1e6:+.3f} ms"
    else:
        offset = f"{round(offset_ns / 1e3):+d} µs"
    return f"{offset} ± {format_ns(bound_ns)}"
