"""Finding work that is uneven step by step: somebody is always late, but never the same source."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare import causes
from xbaton_xspace._analysis.compare.causes import in_ms
from xbaton_xspace._analysis.compare.evidence import against_peers
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.compare.replay.gains import Gains
from xbaton_xspace._analysis.compare.replay.remedies import levelling, spreading, without_pauses
from xbaton_xspace._analysis.report import Finding, Place
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.samples import GARBAGE_COLLECTION

_MIN_STEPS = 5
_MIN_GAIN_SHARE = 0.06
# If one source causes more of the lateness than this, more steps may yet show it to be slow.
_MAX_SHARE_OF_ONE = 0.8
_EXPLAINS_SHARE, _MIN_CORRELATION = 0.5, 0.7
# The other steps hold at most this share of a pause.
_FLOOR_SHARE = 0.25
_COLLECTION_NAMES = frozenset({GARBAGE_COLLECTION, "Python GC", "gc"})
_ALL_TO_ALL = re.compile(r"all[-_]?(to|2)[-_]?all|deep_ep", re.IGNORECASE)
_IF_COLLECTION = (
    "Call gc.disable() on all ranks, and gc.collect() at the same step on each, so that their "
    "pauses coincide."
)
_IF_SHAPES = "Balance the batches between ranks: pack sequences, or group them by length."
_IF_EXPERTS = "If these are experts, balance their load: raise the auxiliary loss, or cap them."
_IF_WORK = (
    "Check whether the ranks' batches differ in size. In PyTorch, the option torch.record_shapes "
    "shows that."
)
_IF_PAUSE = "Make that work take equally long on all ranks, or move it off the training thread."


def find_uneven_work(cohort: Cohort, gains: Gains, is_steady: NDArray[np.bool_]) -> Finding | None:
    """`is_steady` marks the sources that always differ from their peers, which is not uneven."""
    columns = np.flatnonzero(cohort.is_compared)
    excess_ms = np.nan_to_num(against_peers(cohort, ~is_steady)[:, columns]) * ~is_steady[:, None]
    late_ms, rows = excess_ms.max(0, initial=0), excess_ms.argmax(0)
    if len(columns) < _MIN_STEPS or not late_ms.any() or not cohort.sources[0].profile.collectives:
        return None
    if np.bincount(rows, late_ms).max() > _MAX_SHARE_OF_ONE * late_ms.sum():
        return None
    costs, lines, is_pause = _unusual_when_late(cohort, rows[late_ms > 0], columns[late_ms > 0])
    total_ms = costs.total()
    # A pause can be removed, but work can only be spread over the ranks.
    level = levelling(is_steady)
    even_out = without_pauses(level) if is_pause else spreading(gains.replay, level)
    gain_ms = gains.of(even_out) - gains.of_levelling(is_steady)
    if gain_ms < _MIN_GAIN_SHARE * (step_ms := cohort.mean_step_ms):
        return None
    where = causes.locate(cohort.sources, lines, total_ms)
    collection_share = sum(costs[name] for name in _COLLECTION_NAMES) / (total_ms or 1)
    correlation = _correlation_with_shapes(cohort)
    cause = f"the time varies in {causes.largest_parts(costs, total_ms)}"
    if collection_share > _EXPLAINS_SHARE:
        cause, advice = "they collect garbage at different steps", _IF_COLLECTION
    elif correlation is not None and correlation > _MIN_CORRELATION:
        cause, advice = f"their inputs differ in shape, and {cause}", _IF_SHAPES
    elif is_pause:
        advice = _IF_PAUSE
    else:
        collectives = cohort.sources[0].profile.collectives
        advice = _IF_EXPERTS if any(_ALL_TO_ALL.search(it) for it, _ in collectives) else _IF_WORK
    lateness = (
        f"In {len(columns):,} steps, {len(np.unique(rows[late_ms > 0])):,} different sources had "
        f"the most work, by {in_ms(late_ms.mean())} on average."
    )
    return Finding(
        kind="uneven_work",
        sources=[],
        cost_ms=round(gain_ms, 4),
        steps=[],
        where=where,
        text=(
            f"The late rank changes from step to step, which costs "
            f"{causes.share_of(gain_ms, step_ms)}: {causes.with_place(cause, where)}."
        ),
        advice=advice,
        gain_ms=round(gain_ms, 4),
        evidence=[lateness, *_explanations(cohort, collection_share, correlation)],
    )


def _unusual_when_late(
    cohort: Cohort, rows: Ints, columns: Ints
) -> tuple[Counter[str], Counter[Place], bool]:
    """Add up what each step's late source did more than usual, and tell whether that is a pause.

    A pause is no op, and the source's other steps have next to none of it.
    """
    costs, lines, pauses_ms = Counter[str](), Counter[Place](), 0.0
    for row in np.unique(rows).tolist():
        source = cohort.sources[row]
        steps = np.flatnonzero(np.isin(cohort.columns_of(row), columns[rows == row]))
        own_costs, own_lines = causes.unusual_in(source, steps)
        costs.update(+own_costs)
        lines.update(own_lines)
        for cost, each_ms in source.profile.costs.varying.items():
            others_ms = np.delete(each_ms, steps).sum() / max(1, len(each_ms) - len(steps))
            if cost.kind != "op" and others_ms < _FLOOR_SHARE * each_ms[steps].mean():
                pauses_ms += max(0, own_costs[causes.title(cost)])
    return costs, lines, pauses_ms > _EXPLAINS_SHARE * costs.total()


def _correlation_with_shapes(cohort: Cohort) -> float | None:
    """Correlate the sources' own times with their inputs' sizes. None if those are unknown."""
    sizes = cohort.table(lambda it: it.input_sizes)
    tables = np.array([sizes, cohort.own_ms])[:, :, (sizes > 0).all(0)]
    for rows in cohort.peer_groups:
        tables[:, rows] -= tables[:, rows].mean(1, keepdims=True)
    if not tables.size:
        return None
    return float(np.corrcoef(tables.reshape(2, -1))[0, 1]) if tables.std((1, 2)).all() else 0


def _explanations(cohort: Cohort, collections: float, correlation: float | None) -> Iterator[str]:
    if collections or any(each.profile.lines for each in cohort.sources):
        yield f"Garbage collection explains {collections:.0%} of it."
    else:
        yield "The traces show no garbage collection, but only sampled stacks would."
    if correlation is None:
        yield "The traces hold no shapes to compare."
    else:
        verb = "explain" if correlation > _MIN_CORRELATION else "do not explain"
        yield f"The inputs' shapes {verb} it (correlation with the time: {correlation:.2f})."
