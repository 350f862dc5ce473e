"""Comparing two reports, to find which sources and ops became slower."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean

from xbaton_core.text import plural
from xbaton_xspace._analysis.compare.causes import in_ms, title
from xbaton_xspace._analysis.report import Report, SourceReport
from xbaton_xspace._analysis.significance import student_tail

_SIGNIFICANCE = 0.05
_MAX_OPS = 100
_MIN_LISTED_OPS = 20
# An op is listed only if its time changed by more than this share of a step.
_NOTABLE_SHARE = 0.002


class IncomparableError(Exception):
    """Two reports cannot be compared."""


@dataclass(frozen=True, slots=True)
class SourceChange:
    source: str
    before_ms: float
    after_ms: float
    own_change_ms: float
    """The change outside collectives. All ranks' steps grow together, but this shows the cause."""
    is_clear: bool
    """Whether the change is beyond the step-to-step noise."""


@dataclass(frozen=True, slots=True)
class OpChange:
    """An op's time on the source where it changed most, and its mean change over all sources."""

    name: str
    source: str
    before_ms: float
    after_ms: float
    mean_change_ms: float


@dataclass(frozen=True, slots=True)
class Diff:
    regressed: bool
    headline: str
    before_ms: float
    after_ms: float
    sources: list[SourceChange]
    ops: list[OpChange]
    notes: list[str]


Pair = tuple[SourceReport, SourceReport]


def compare(before: Report, after: Report, threshold: float) -> Diff:
    """Compare reports. A regression must exceed both the noise and the fraction `threshold`."""
    pairs, notes = _pair_up(_with_steps(before, "the first"), _with_steps(after, "the second"))
    changes = sorted(map(_change, pairs), key=lambda each: -each.own_change_ms)
    grown = [each for each in changes if each.after_ms > (1 + threshold) * each.before_ms]
    before_ms, after_ms = fmean(c.before_ms for c in changes), fmean(c.after_ms for c in changes)
    clear = [each for each in grown if each.is_clear]
    # With a few slow sources among many, the mean over all would hide the regression.
    shown = clear if clear and after_ms <= (1 + threshold) * before_ms else changes
    old_ms, new_ms = fmean(c.before_ms for c in shown), fmean(c.after_ms for c in shown)
    where = "" if shown is changes else f" on {plural(len(shown), 'source')}"
    opening = "Slower" if clear else "No clear regression" if grown else "No regression"
    headline = (
        f"{opening}: a step{where} went from {in_ms(old_ms)} to {in_ms(new_ms)} "
        f"({new_ms / old_ms - 1:+.1%}, and the threshold is {threshold * 100:g}%)."
    )
    if grown and not clear:
        notes.append("the growth is within the step-to-step noise; capture more steps")
    if any(each.history for pair in pairs for each in pair):
        notes.append("a diagnosis does not time collectives, so they count as a source's own time")
    # A caveat on either report, such as a missing rank or a hang, applies to the diff too.
    notes += _caveats(before, after)
    ops = sorted(_op_changes(pairs, before_ms), key=lambda op: -abs(op.after_ms - op.before_ms))
    ops = sorted(ops[:_MAX_OPS], key=lambda op: op.before_ms - op.after_ms)
    return Diff(bool(clear), headline, round(before_ms, 4), round(after_ms, 4), changes, ops, notes)


def _caveats(before: Report, after: Report) -> list[str]:
    old, new = (
        each.notes + [each.headline] * (each.verdict == "unknown" and len(each.sources) > 1)
        for each in (before, after)
    )
    only_before = [f"before: {text}" for text in old if text not in new]
    return only_before + [text if text in old else f"after: {text}" for text in new]


def _with_steps(report: Report, which: str) -> list[SourceReport]:
    if not (sources := [source for source in report.sources if source.step_ms]):
        raise IncomparableError(f"{which} has no steps; capture for longer, or mark them")
    return sources


def _pair_up(before: list[SourceReport], after: list[SourceReport]) -> tuple[list[Pair], list[str]]:
    """Pair sources by rank, since a job's next run may get other hosts; else by name or order."""
    for key in attrgetter("rank"), attrgetter("name"):
        old, new = ({key(source): source for source in side} for side in (before, after))
        is_unique = (len(old), len(new)) == (len(before), len(after)) and None not in old | new
        if is_unique and (pairs := [(old[each], new[each]) for each in new if each in old]):
            alone = len(before) + len(after) - 2 * len(pairs)
            note = f"left out: {plural(alone, 'source')} that only one side has"
            return pairs, [note] if alone else []
    if len(before) != len(after):
        raise IncomparableError("their sources differ in number, and share no rank or name")
    note = "the sources share no rank or name, so they are paired in order"
    return list(zip(before, after, strict=True)), [note] * (len(before) > 1)


def _change(pair: Pair) -> SourceChange:
    old_ms, new_ms = (each.step_ms or 0 for each in pair)
    old_wait_ms, new_wait_ms = (each.wait_ms or 0 for each in pair)
    deviations = [each.step_deviation_ms or 0 for each in pair]
    own_ms = round(new_ms - new_wait_ms - old_ms + old_wait_ms, 4)
    is_clear = _is_clear(new_ms - old_ms, deviations, pair)
    return SourceChange(pair[1].name, old_ms, new_ms, own_ms, is_clear)


def _op_changes(pairs: Sequence[Pair], step_ms: float) -> Iterator[OpChange]:
    by_name = defaultdict(list)
    for pair in pairs:
        old, new = ({title(cost): cost for cost in each.costs} for each in pair)
        # A cost list may be truncated, so an absent op may cost as much as its last entry.
        floors_ms = [min((cost.ms for cost in each.costs), default=0) for each in pair]
        for name in old | new:
            costs = old.get(name), new.get(name)
            old_ms, new_ms = (cost.ms if cost else 0 for cost in costs)
            deviations = [cost.deviation_ms if cost else 0 for cost in costs]
            absent_ms = sum(ms for ms, cost in zip(floors_ms, costs, strict=True) if not cost)
            hidden_ms = absent_ms if len(old | new) > _MIN_LISTED_OPS else 0
            is_notable = abs(new_ms - old_ms) > max(_NOTABLE_SHARE * step_ms, hidden_ms)
            is_clear = is_notable and _is_clear(new_ms - old_ms, deviations, pair)
            by_name[name].append((is_clear, abs(new_ms - old_ms), pair[1].name, old_ms, new_ms))
    for name, found in by_name.items():
        is_clear, _, source, old_ms, new_ms = max(found)
        if is_clear:
            mean_ms = sum(new - old for *_, old, new in found) / len(pairs)
            yield OpChange(name, source, old_ms, new_ms, round(mean_ms, 4))


def _is_clear(change_ms: float, deviations_ms: Sequence[float], pair: Pair) -> bool:
    if (degrees := min(each.step_count for each in pair) - 1) < 1:
        return False
    sides = zip(deviations_ms, pair, strict=True)
    variances = (each**2 / (side.step_count - 1) for each, side in sides)
    return student_tail(abs(change_ms), math.sqrt(sum(variances)), degrees) < _SIGNIFICANCE / 2
