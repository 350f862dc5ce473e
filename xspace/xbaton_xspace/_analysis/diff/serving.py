"""Telling a server's speed from its traffic.

A replica ends a step with each request, so its step time says how often it is asked. Comparing
steps would call a quiet hour a regression, and miss a slower handler under steady traffic. So a
source that may be a server is judged by its spans, and by the traced work in its steps.
"""

import math
from collections.abc import Iterator

from xbaton_xspace._analysis.diff.changes import SpanChange
from xbaton_xspace._analysis.diff.pairs import Pair, is_clear, shared_spans
from xbaton_xspace._analysis.reduce.roles import IDLE_SPAN, OPTIMIZER_STEP
from xbaton_xspace._analysis.reduce.spans import may_wait_for_requests
from xbaton_xspace._analysis.report import SourceReport, SpanLatency, StepCost

# A span decides only if it holds this share of the time that the largest one does.
_MAJOR_SHARE = 0.1
# A span whose length is this close to the step's on both sides is the step under another name.
_WHOLE_STEP_TOLERANCE = 0.02


def may_serve(pair: Pair) -> bool:
    """Whether both sides have spans, and neither waits for peers nor runs an optimizer."""
    return all(
        source.spans
        and not source.wait_ms
        and not any(span.name.startswith(OPTIMIZER_STEP) for span in source.spans)
        for source in pair.sources
    )


def span_changes(pair: Pair) -> Iterator[tuple[SpanChange, bool]]:
    """Yield each span's change, and whether the span is large enough to decide the outcome."""
    spans = [both for both in shared_spans(*pair.sources) if not _is_whole_step(pair, both)]
    largest_ms = max((new.count * new.mean_ms for _, new in spans), default=0)
    for old, new in spans:
        deviations_ms, counts = (old.deviation_ms, new.deviation_ms), (old.count, new.count)
        times_ms = old.mean_ms, new.mean_ms, old.p99_ms, new.p99_ms
        is_real = is_clear(new.mean_ms - old.mean_ms, deviations_ms, counts)
        is_major = new.count * new.mean_ms >= _MAJOR_SHARE * largest_ms
        yield SpanChange(new.name, pair.name, *times_ms, is_real), is_major


def _is_whole_step(pair: Pair, spans: tuple[SpanLatency, SpanLatency]) -> bool:
    return all(
        source.step_ms and math.isclose(span.mean_ms, source.step_ms, rel_tol=_WHOLE_STEP_TOLERANCE)
        for source, span in zip(pair.sources, spans, strict=True)
    )


def is_traffic(pair: Pair) -> bool:
    """Whether a server's step changed mostly between its requests."""
    if not (may_serve(pair) and has_changed_outside_work(pair)):
        return False
    if any(map(_idle_ms, pair.sources)):
        return any(span_changes(pair)) or work_ms(pair.old.source) > 0
    spans = shared_spans(*pair.sources)
    return bool(spans) and not any(_is_whole_step(pair, both) for both in spans)


def has_changed_outside_work(pair: Pair) -> bool:
    work_change_ms = work_ms(pair.new.source) - work_ms(pair.old.source)
    return abs(pair.new.period_ms - pair.old.period_ms - work_change_ms) > abs(work_change_ms)


def assumed_idle_growth_ms(pair: Pair) -> float:
    """Return how much the step grew in time that is neither work nor a span named `idle`."""
    old_ms, new_ms = ((it.step_ms or 0) - work_ms(it) - _idle_ms(it) for it in pair.sources)
    return new_ms - old_ms


def _idle_ms(source: SourceReport) -> float:
    return sum(it.ms for it in source.costs if (it.kind, it.name) == ("scope", IDLE_SPAN))


def work_ms(source: SourceReport) -> float:
    """Return a step's time in ops and scopes, without untraced gaps and waits for requests."""
    busy_ms = (source.compute_ms or 0) + sum(it.ms for it in _work(source) if it.kind == "scope")
    # Requests that overlap share their instants, so there only a span gives the work's length.
    calls_ms = (
        span.mean_ms
        for span in source.spans
        if span.count >= source.step_count and not may_wait_for_requests(span.name)
    )
    return max(busy_ms, max(calls_ms, default=0))


def _work(source: SourceReport) -> Iterator[StepCost]:
    for cost in source.costs:
        if cost.kind == "op" or (cost.kind == "scope" and not may_wait_for_requests(cost.name)):
            yield cost


def has_work_clearly_changed(pair: Pair) -> bool:
    # The deviation of a sum is at most the sum of the deviations.
    deviations_ms = [sum(it.deviation_ms for it in _work(source)) for source in pair.sources]
    old, new = pair.sources
    return is_clear(work_ms(new) - work_ms(old), deviations_ms, (old.step_count, new.step_count))
