"""Finding that a job's steps have become slower, and where the extra time goes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xbaton_core.text import format_ns
from xbaton_xspace._analysis.history.jobs import Job, Process, describe_ranks, names_of
from xbaton_xspace._analysis.reduce.history.drifts import Slowdown
from xbaton_xspace._analysis.reduce.history.places import PlaceCounts, place_from
from xbaton_xspace._analysis.reduce.history.steps import METERS
from xbaton_xspace._analysis.report import Finding, Place

# A cause must account for this share of the time that a step has gained.
_MIN_EXPLAINED = 0.5
# How many standard errors a place's share of the samples must have risen.
_MIN_SCORE = 3.5
_MIN_SAMPLES = 10
# A history can show a slowdown only if it begins this long, and this many steps, before it.
_MIN_LEAD_NS, _MIN_LEAD_STEPS = 5 * 10**9, 25
_CAPTURE = "`xbaton capture --steps 10` compares the ranks op by op."

_Slowed = Mapping[Process, Slowdown]
_Samples = tuple[ArrayLike, ArrayLike]
"""How many were at one place, and how many there were in all."""


def find_job_slowdown(job: Job) -> Finding | None:
    stepping = [it for it in job.members if it.history.pace.runs and not it.history.is_ever_idle]
    if not (slowed := {each: it for each in stepping if (it := each.history.slowdown)}):
        return None
    process, first = min(slowed.items(), key=lambda each: each[1].start_ns)
    lead_ns = max(_MIN_LEAD_NS, round(_MIN_LEAD_STEPS * first.before_ns))
    unknown = job.unknown_at(first.start_ns - lead_ns) - {each.rank for each in slowed}
    is_everyone = 2 * len(slowed) > sum(each.rank not in unknown for each in stepping)
    # Ranks that wait for each other slow down together, so a few who alone do so prove nothing.
    if not is_everyone and first.has_collectives:
        return None
    before_ns = median(each.before_ns for each in slowed.values())
    after_ns = median(each.after_ns for each in slowed.values())
    culprits, where, cause = _cause(slowed, after_ns - before_ns, may_wait=bool(unknown))
    if not unknown and (not is_everyone or len(job.members) == 1):
        culprits = list(slowed)
    whose = "Steps" if is_everyone else f"The steps of {names_of(list(slowed))}"
    step, since = first.first_step, format_ns(process.taken_ns - first.start_ns)
    text = (
        f"{whose} have taken {format_ns(round(after_ns))} instead of {format_ns(round(before_ns))} "
        f"({after_ns / before_ns - 1:+.0%}) since about step {step}, "
        f"{'during a capture, ' * first.began_in_capture}{since} ago"
    )
    cost_ms = round((after_ns - before_ns) * first.steps / 1e6, 1)
    text += f": {cause}" if cause else ""
    if unknown and not culprits:
        text += f"; no history shows {describe_ranks(unknown)} then, which may be the cause"
    elif not cause and is_everyone and job.members[1:]:
        text += "; the history does not show whether one rank causes it"
    advice = "Look at what has changed there." if where else _CAPTURE
    return Finding(
        "slowdown", [each.name for each in culprits], cost_ms, [step], where, f"{text}.", advice
    )


def _cause(
    slowed: _Slowed, gain_ns: float, *, may_wait: bool
) -> tuple[list[Process], list[Place], str]:
    """Return who spends the extra time if only some do, where, and a clause that says so.

    If they `may_wait` for a rank that we cannot see, a place blames nobody: not every wait shows
    in a stack.
    """

    def subject(some: list[Process]) -> tuple[list[Process], str]:
        if len(some) == len(slowed):
            return [], "the extra time is"
        return some, f"{names_of(some)} spend{'s' * (len(some) == 1)} the extra time"

    least_ns = _MIN_EXPLAINED * gain_ns
    for index, words in enumerate(METERS.values()):
        if some := [each for each, it in slowed.items() if it.gains_ns[index] >= least_ns]:
            culprits, opening = subject(some)
            return culprits, [], f"{opening} {words}"
    if found := _grown_place(slowed, least_ns):
        culprits, opening = subject(found[0])
        if not (culprits and may_wait):
            return culprits, [found[1]], f"{opening} in {found[1]}"
    return [], [], ""


class _Table:
    """Each process's samples by place."""

    def __init__(self, rows: Sequence[PlaceCounts]) -> None:
        self.totals = np.array([each.total for each in rows])
        self.rows: dict[str, list[int]] = defaultdict(list)
        self.counts: dict[str, list[int]] = defaultdict(list)
        for row, each in enumerate(rows):
            for key, count in each.items():
                self.rows[key].append(row)
                self.counts[key].append(count)

    def column(self, key: str) -> NDArray[np.int64]:
        column = np.zeros(len(self.totals), np.int64)
        column[self.rows.get(key, [])] = self.counts.get(key, [])
        return column


def _grown_place(slowed: _Slowed, least_ns: float) -> tuple[list[Process], Place] | None:
    """Find a place at which some ranks, or all, are now found far more often than they were."""
    processes, slowdowns = list(slowed), list(slowed.values())
    before = _Table([each.places_before for each in slowdowns])
    after = _Table([each.places_after for each in slowdowns])
    least = least_ns / slowdowns[0].after_ns
    for key in sorted(after.rows, key=lambda it: sum(before.counts.get(it, ()))):  # New ones first.
        old, new = before.column(key), after.column(key)
        own, others = (new, after.totals), (new.sum() - new, after.totals.sum() - after.totals)
        has_risen = _has_risen((old, before.totals), own, least, min_score=0)
        some = np.flatnonzero(has_risen & _has_risen(others, own, least))
        if 0 < len(some) <= len(slowed) / 2 and (len(slowed) > 2 or not old.any()):
            return [processes[row] for row in some], place_from(key)
        if _has_risen((old.sum(), before.totals.sum()), (new.sum(), after.totals.sum()), least):
            return (processes, place_from(key)) if new.all() else None
    return None


def _has_risen(
    old: _Samples, new: _Samples, least: float, min_score: float = _MIN_SCORE
) -> NDArray[np.bool_]:
    """Whether a place's share has risen by `least`, and by more than chance would explain."""
    old_count, old_total, new_count, new_total = map(np.asarray, (*old, *new))
    with np.errstate(divide="ignore", invalid="ignore"):
        rise = new_count / new_total - old_count / old_total
        pooled = (old_count + new_count) / (old_total + new_total)
        error = np.sqrt(pooled * (1 - pooled) * (1 / old_total + 1 / new_total))
    is_known = np.minimum(old_total, new_total) >= _MIN_SAMPLES
    return np.asarray(is_known & (rise >= least) & (rise >= min_score * error))
