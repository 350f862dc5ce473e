"""Finding the few steps of a capture that took far longer than the rest, and who caused each."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from xbaton_core.text import first_few
from xbaton_xspace._analysis.compare import causes
from xbaton_xspace._analysis.compare.causes import in_ms
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.roles import IDLE_SPAN
from xbaton_xspace._analysis.reduce.sources import names_of
from xbaton_xspace._analysis.report import Finding, Place
from xbaton_xspace._format.columns import Ints

# A stall lengthens a step by this share of a median step, by this many times the usual deviation,
# and by this long. It also takes this share of the whole capture.
_MIN_STEP_SHARE, _MIN_DEVIATIONS, _MIN_MS, _MIN_CAPTURE_SHARE = 0.75, 10, 50, 0.03
# Long steps that are more frequent than this are the job's normal way.
_MAX_STALLS, _MAX_STALL_SHARE = 2, 0.1
# A source is at fault if its own time explains this share of the stall.
_OWN_SHARE = 0.5
_ADVICE = (
    "If it recurs, move that work off the training thread, or do it less often. "
    "`xbaton diagnose` lists the job's other stalls."
)


@dataclass(frozen=True, slots=True)
class Stalls:
    columns: NDArray[np.bool_]
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_stalls(cohort: Cohort) -> Stalls:
    step_ms = _step_times(cohort)
    stalls = Stalls(np.zeros(step_ms.shape[1], bool))
    counts = (~np.isnan(step_ms)).sum(1)
    if counts.min() < 3 or (len(counts) > 1 and cohort.has_idle_time):  # A long request is none.
        return stalls
    usual_ms = np.nanmedian(step_ms, 1, keepdims=True)
    lost_ms = np.nan_to_num(step_ms - usual_ms)
    deviation_ms = np.nanmedian(np.abs(step_ms - usual_ms), 1, keepdims=True)
    share = max(_MIN_STEP_SHARE, _MIN_CAPTURE_SHARE * counts.max())
    limit_ms = np.maximum(share * usual_ms, np.maximum(_MIN_DEVIATIONS * deviation_ms, _MIN_MS))
    is_long = lost_ms > limit_ms
    # Count small stalls too: many of them show that a few larger ones are nothing special.
    is_notable = lost_ms > np.minimum(limit_ms, lost_ms.max() / 4)
    if is_notable.sum(1).max() > max(_MAX_STALLS, _MAX_STALL_SHARE * counts.max()):
        return stalls
    stalls.columns[:] = is_long.any(0)
    blocked_ms = cohort.table(lambda it: it.blocked_ns) / 1e6
    own_ms = step_ms - np.maximum(cohort.wait_ms, cohort.traced_wait_ms + blocked_ms)
    own_lost_ms = np.nan_to_num(own_ms - np.nanmedian(own_ms, 1, keepdims=True))
    by_busy_rows = defaultdict(list)
    for columns in _episodes(is_long):
        cost_ms = float(lost_ms[:, columns].sum(1).max())
        rows = np.flatnonzero(own_lost_ms[:, columns].sum(1) >= _OWN_SHARE * cost_ms)
        if len(rows) or 0 < columns[0] <= columns[-1] < len(stalls.columns) - 1:
            by_busy_rows[tuple(rows.tolist())].append(columns)
        else:
            stalls.notes.append(
                f"a step at the edge of the capture waited {in_ms(cost_ms)} longer than the rest, "
                "perhaps for another rank's profiler, and is not compared"
            )
    stalls.findings.extend(_describe(cohort, *each, lost_ms) for each in by_busy_rows.items())
    return stalls


def _step_times(cohort: Cohort) -> Floats:
    """A server's pauses are no stalls, but a lone process is none unless it looks like one."""
    peers, profile = cohort.sources[1:], cohort.sources[0].profile
    if peers or profile.is_guessed or any(each.name == IDLE_SPAN for each in profile.spans):
        return cohort.step_ms
    return cohort.table(lambda it: it.steps.lengths_ns) / 1e6


def _episodes(is_long: NDArray[np.bool_]) -> list[Ints]:
    """Group long columns: a stall after a step's last collective delays the others' next step."""
    episodes: list[list[int]] = []
    for column in np.flatnonzero(is_long.any(0)).tolist():
        is_next = bool(episodes) and episodes[-1] == [column - 1]
        if is_next and not (is_long[:, column] & is_long[:, column - 1]).any():
            episodes[-1].append(column)
        else:
            episodes.append([column])
    return list(map(np.array, episodes))


def _describe(
    cohort: Cohort, rows: tuple[int, ...], episodes: list[Ints], lost_ms: Floats
) -> Finding:
    """`rows` are the sources that were busy, rather than waiting, during these stalls."""
    each_lost_ms, total = lost_ms[:, np.concatenate(episodes)].sum(1), len(cohort.sources)
    row = rows[0] if rows else int(each_lost_ms.argmax())
    cost_ms, source = float(each_lost_ms[row]), cohort.sources[row]
    columns = np.array([each[lost_ms[row, each].argmax()] for each in episodes])
    numbers = cohort.numbers(row, columns)
    at_fault = [cohort.sources[each] for each in rows if len(rows) < total or total == 1]
    evidence = [
        f"A median step of {source.name} takes {in_ms(np.nanmedian(_step_times(cohort)[row]))}."
    ]
    where: list[Place] = []
    if rows:
        steps = np.flatnonzero(np.isin(cohort.columns_of(row), columns))
        costs, lines = causes.unusual_in(source, steps)
        where = causes.locate([source], lines, cost_ms)
        who = names_of(at_fault) if at_fault else "all sources"
        cause = causes.with_place(
            f"{who} spent it in {causes.largest_parts(costs, cost_ms)}", where
        )
        if waiting := max(0, int((each_lost_ms >= _OWN_SHARE * cost_ms).sum()) - len(rows)):
            evidence.append(f"{waiting:,} of the {total:,} sources only waited meanwhile.")
    else:
        cause = "all sources only waited, so the network or a missing rank held them up"
    listed = first_few(list(map(str, numbers)), 5)
    which = f"Steps {listed} together" if numbers[1:] else f"Step {listed}"
    return Finding(
        kind="stall",
        sources=[each.name for each in at_fault],
        cost_ms=round(cost_ms, 4),
        steps=numbers[: causes.MAX_LISTED_STEPS],
        where=where,
        text=f"{which} took {in_ms(cost_ms)} longer than the rest: {cause}.",
        advice=_ADVICE if rows else "Check the links' counters with `xbaton diagnose`.",
        gain_ms=round(cost_ms / int((cohort.columns_of(row) >= 0).sum()), 4),
        evidence=evidence,
    )
