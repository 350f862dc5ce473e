"""Measuring how long the calls of each span or annotation take."""

import re

import numpy as np
from numpy.typing import NDArray

from xbaton_core.text import printable
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.breakdown import MAX_NAME_LENGTH
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._analysis.report import SpanLatency

_MAX_SPANS = 30
_WAITING = re.compile(
    r"(?<![a-z])(idle|a?wait|poll|recv|receive|(de)?queue|sleep|accept|listen|select)"
    r"|(get|next)[_ .]?(request|job|task|message|item)",
    re.IGNORECASE,
)
# The hook and PyTorch's profiler cut a span at the edge of the recording, and mark it with these.
_CUT_AT_START, _FINISHED = "began_earlier_ns", "finished"


def may_wait_for_requests(name: str) -> bool:
    """Whether a span's name suggests that its length depends on the traffic, not on the server."""
    return bool(_WAITING.search(name))


def whole_spans(events: SourceEvents) -> dict[str, Intervals]:
    """Return the calls of the spans that take most time, without those that the recording cut."""
    calls = Intervals.joined(list(map(_outermost_of_each_name, events.annotations)))
    if not len(calls):
        return {}
    calls = calls[~_is_cut(events, calls)]
    totals_ns, names = np.bincount(calls.labels, calls.lengths_ns), list(events.labels)
    labels = [each for each in np.argsort(-totals_ns)[:_MAX_SPANS].tolist() if totals_ns[each]]
    return {printable(names[n][:MAX_NAME_LENGTH]): calls[calls.labels == n] for n in labels}


def latency_of(name: str, calls: Intervals) -> SpanLatency:
    ms = calls.lengths_ns / 1e6
    figures = ms.mean(), ms.std(), *np.percentile(ms, [50, 90, 99, 100], method="inverted_cdf")
    return SpanLatency(name, len(ms), *(round(float(each), 4) for each in figures))


def _outermost_of_each_name(line: Intervals) -> Intervals:
    """Drop a call that lies within the one before it, as JAX records each launch twice."""
    ordered = line[np.lexsort((-line.ends_ns, line.starts_ns, line.labels))]
    is_inner = (np.diff(ordered.labels) == 0) & (np.diff(ordered.ends_ns) <= 0)
    return ordered[np.append(True, ~is_inner)[: len(ordered)]]


def _is_cut(events: SourceEvents, calls: Intervals) -> NDArray[np.bool_]:
    """Cut calls all start at the first instant or end at the last, so only those are looked up."""
    first_ns, last_ns = calls.starts_ns.min(), calls.ends_ns.max()
    at_start, at_end = calls.starts_ns == first_ns, calls.ends_ns == last_ns
    suspects = np.unique(calls.labels[at_start | at_end]).tolist()
    is_start_cut = is_end_cut = False
    for line in events.lines(having=suspects):
        for run, timed in line.runs():
            at_edge = (timed.starts_ns == first_ns) | (timed.ends_ns == last_ns)
            for index in np.flatnonzero(at_edge & np.isin(timed.labels, suspects)).tolist():
                stats = run.stats(index)
                is_start_cut |= _CUT_AT_START in stats
                is_end_cut |= stats.get(_FINISHED) == "false"
    return np.asarray((at_start & is_start_cut) | (at_end & is_end_cut))
