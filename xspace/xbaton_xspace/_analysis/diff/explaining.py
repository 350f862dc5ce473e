"""Saying on which sources, and in what, a job lost or won its time.

Ranks in lock-step all slow down together, so the step times name nobody. Nor does the largest
growth outside collectives: a rank that used to wait can grow a lot and still delay no one. So the
source to name is the one whose own time passes furthest beyond what the slowest took before.
"""

import re
from collections.abc import Sequence
from statistics import fmean

from xbaton_core.text import natural_key, printable
from xbaton_xspace._analysis.compare.causes import brief, in_ms
from xbaton_xspace._analysis.diff import parts
from xbaton_xspace._analysis.diff.changes import Outcome, Period
from xbaton_xspace._analysis.diff.pairs import Pair
from xbaton_xspace._analysis.history.jobs import short_list
from xbaton_xspace._analysis.report import Report

# A source or a part is named if it accounts for this share of the change.
_NAMED_SHARE = 0.3
# A source is named beside the first if it changed by this share of the first one's change.
_ALIKE_SHARE = 0.6
_MAX_NAME_LENGTH = 80


def explain(
    pairs: Sequence[Pair], outcome: Outcome, period: Period, slower: Report
) -> tuple[Pair, str | None]:
    """Return the source that tells most, and a sentence on the cause of a change.

    `slower` is the report of the slower side.
    """
    if outcome not in ("slower", "faster"):
        return max(pairs, key=lambda pair: pair.new.own_ms), None
    sign = 1 if outcome == "slower" else -1
    change_ms = sign * fmean(pair.new.period_ms - pair.old.period_ms for pair in pairs)
    if not (movers := _movers(pairs, sign, change_ms)):
        return pairs[0], _in_collectives(pairs)
    lead = next((pair for pair in movers if pair.has_details), movers[0])
    cause = f"{printable(lead.name)} spends {_in_what(lead, sign, period, slower)}."
    others = sorted((printable(pair.name) for pair in movers if pair is not lead), key=natural_key)
    return lead, f"{cause} {short_list(others)} changed about as much." if others else cause


def _movers(pairs: Sequence[Pair], sign: int, change_ms: float) -> list[Pair]:
    """Return the sources whose own time accounts for the change, the one that does most first."""
    own_ms = [(pair.old.own_ms, pair.new.own_ms)[::sign] for pair in pairs]
    pace_ms = max(fast_ms for fast_ms, _ in own_ms)
    beyond_pace = [slow_ms - pace_ms for _, slow_ms in own_ms]
    # Replicas and a pipeline's stages can lengthen a step without being the slowest.
    growths = [slow_ms - fast_ms for fast_ms, slow_ms in own_ms]
    for sizes_ms in beyond_pace, growths:
        if (most_ms := max(sizes_ms)) > _NAMED_SHARE * abs(change_ms):
            ranked = sorted(zip(sizes_ms, pairs, strict=True), key=lambda each: -each[0])
            return [pair for ms, pair in ranked if ms >= _ALIKE_SHARE * most_ms]
    return []


def _in_collectives(pairs: Sequence[Pair]) -> str:
    old_ms = fmean(pair.old.source.wait_ms or 0 for pair in pairs)
    new_ms = fmean(pair.new.source.wait_ms or 0 for pair in pairs)
    return (
        f"Most of the change is in collectives, which went from {in_ms(old_ms)} to "
        f"{in_ms(new_ms)} a step, and not in any source's own work."
    )


def _in_what(pair: Pair, sign: int, period: Period, slower: Report) -> str:
    own_ms = pair.new.own_ms - pair.old.own_ms
    if period != "step":
        own_ms = pair.new.period_ms - pair.old.period_ms
    more = f"{'more' if sign > 0 else 'less'} a {period}"

    def largest(parts_of: parts.PartsOf) -> tuple[str, str | None]:
        """Return a part's name, and the words for its change if that is large."""
        changes = parts.changed_parts([pair], parts_of, has_steps=period == "step")
        sizes = [(sign * (it.after_ms - it.before_ms), it.name) for it in changes if it.is_clear]
        size_ms, name = max(sizes, default=(0, ""))
        is_large = size_ms > _NAMED_SHARE * abs(own_ms)
        what = brief(printable(name), _MAX_NAME_LENGTH)
        return name, f"{in_ms(size_ms)} {more} in {what}" if is_large else None

    (op_name, op), (line_name, line) = largest(parts.ops_of), largest(parts.lines_of)
    if op and line:
        function, _, file = line_name.rpartition(", ")
        if op_name == function:  # A scope that is named after it. The line adds the file.
            return line
        if {function, file} <= set(re.split(r"[\s():$/]+", op_name)):
            return op
        return f"{op}; in your own code, {line}"
    in_all = f"{in_ms(abs(own_ms))} {more}{' outside collectives' * (period == 'step')}"
    if pair.has_details:
        return op or line or f"{in_all}, and no one op or function stands out"
    # A large job's report has details only for a sample, and for the ranks that it blames.
    name = (pair.new if sign > 0 else pair.old).source.name
    cause = next((each.cause for each in slower.stragglers if each.source == name), None)
    return (
        f"{in_all}. Against its peers it {'has' if sign > 0 else 'had'} {cause}"
        if cause
        else in_all
    )
