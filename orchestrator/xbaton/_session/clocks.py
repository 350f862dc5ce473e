"""From two readings of a host's clock to the one offset that its traces are corrected by."""

from dataclasses import dataclass

from xbaton_core.clock.offsets import Reading
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.text import format_ns, format_signed_ns

_USUAL_DRIFT = 30e-6


@dataclass(frozen=True, slots=True)
class Correction:
    offset_ns: int
    bound_ns: int
    """Throughout the window, the true offset lies within this of `offset_ns`."""
    warnings: tuple[Problem, ...] = ()


def correct(
    before: Reading, after: Reading | None, start_ns: int, stop_ns: int, *, trust: bool
) -> Correction:
    """Choose the offset, and bound its error over the window. Drift is assumed not to reverse."""
    warnings = []
    first, last = before.at(start_ns), before.at(stop_ns)
    offset_ns = before.middle_ns
    if after is not None:
        at_start, at_stop = before.combined(after, start_ns), before.combined(after, stop_ns)
        if at_start and at_stop and before.combined(after, after.taken_ns):
            first, last = at_start, at_stop
            # Clamp to the overlap of the two intervals or, if the clock drifted, to their gap.
            limits_ns = max(first.low_ns, last.low_ns), min(first.high_ns, last.high_ns)
            likeliest_ns = _likeliest(before, after, (start_ns + stop_ns) // 2)
            offset_ns = sorted([*limits_ns, likeliest_ns])[1]
        else:
            last = after.at(stop_ns)
            step_ns = after.middle_ns - before.middle_ns
            warnings.append(problem(Code.CLOCK_STEPPED, step_ns=step_ns))
    if trust:
        offset_ns = 0
        if wrong := next((each for each in (before, after) if each and not each.admits(0)), None):
            middle_ns = wrong.middle_ns
            measured = {"offset_ns": middle_ns, "bound_ns": wrong.distance_ns(middle_ns)}
            warnings.append(problem(Code.TRUSTED_CLOCK_WRONG, **measured))
    bound_ns = max(first.distance_ns(offset_ns), last.distance_ns(offset_ns))
    return Correction(offset_ns, bound_ns, tuple(warnings))


def _likeliest(before: Reading, after: Reading, instant_ns: int) -> int:
    """Estimate the offset at an instant, expecting the usual drift rather than the worst.

    This fits a line through the middles of the two readings. A narrower reading weighs more, and
    the slope counts only as far as it stands out from the readings' errors.
    """
    first, second = ((each.width_ns / 8) ** 2 + 1 for each in (before, after))
    apart_ns, change_ns = after.taken_ns - before.taken_ns, after.middle_ns - before.middle_ns
    slope = change_ns * apart_ns / (apart_ns**2 + (first + second) / _USUAL_DRIFT**2)
    weight = first / (first + second)
    from_centre_ns = instant_ns - before.taken_ns - weight * apart_ns
    return before.middle_ns + round(weight * change_ns + slope * from_centre_ns)


def format_offset(offset_ns: int, bound_ns: int) -> str:
    return f"{format_signed_ns(offset_ns)} ± {format_ns(bound_ns)}"
