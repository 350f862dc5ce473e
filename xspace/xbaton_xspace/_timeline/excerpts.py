"""Choosing the stretches that show a report's findings, and cutting them to fit a size."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from statistics import median_low
from typing import NamedTuple

import numpy as np

from xbaton_core.text import distinct
from xbaton_xspace._analysis.report import Finding, Report, SourceReport
from xbaton_xspace._timeline.index import Index
from xbaton_xspace._timeline.model import TimelineWindow
from xbaton_xspace._timeline.windows import Sources, View, cut_window, extent_ns

_MAX_STEPS, _MAX_AT_FAULT = 6, 2
# Of a job that is this small, the whole capture is shown on every source.
_FEW_SOURCES, _FEW_EVENTS = 8, 2 * 10**6
_ROWS = 100
# The share of a step that is shown before and after it.
_MARGIN = 0.05
_BYTES_PER_MARK = 50
# The whole capture gets at least this much for each byte that a step gets.
_WHOLE_SHARE = 0.5


@dataclass(frozen=True, slots=True)
class Subject:
    """What one window is to show."""

    sources: tuple[str, ...]
    """Those at fault, and then a healthy peer. The step is the first one's."""
    step: int | None
    """None for the whole capture."""
    title: str
    findings: tuple[int, ...] = ()


class Budget(NamedTuple):
    max_bytes: int
    """For all windows together."""
    size_of: Callable[[TimelineWindow], int]


def choose_subjects(report: Report, has_trace: Collection[str]) -> list[Subject]:
    """Choose the steps of the worst findings, or a typical step, and last the whole capture."""
    sources = {each.name: each for each in report.sources if each.name in has_trace}
    if not sources:
        return []
    blamed = {name for each in report.findings for name in each.sources}
    by_finding = [
        [replace(it, findings=(position,)) for it in _subjects_of(finding, sources, blamed)]
        for position, finding in enumerate(report.findings)
    ]
    # Every finding gets its first step before any gets a second.
    subjects = list(filter(None, chain.from_iterable(zip_longest(*by_finding))))
    if not subjects:
        lead = _typical(list(sources.values()))
        names, step = _with_peer([lead], sources, blamed), _typical_step(lead)
        subjects = [Subject(names, step, f"Step {step}: a typical step")]
    stepless = [each for each in subjects if each.step is None]
    in_whole = (stepless or subjects)[0].sources
    if len(sources) <= _FEW_SOURCES and sum(it.events for it in sources.values()) <= _FEW_EVENTS:
        in_whole = tuple(distinct([*in_whole, *sources]))
    shown = (it for each in stepless if {*each.sources} <= {*in_whole} for it in each.findings)
    steps = _joined(each for each in subjects if each.step is not None)
    return [*steps[:_MAX_STEPS], Subject(in_whole, None, "The whole capture", tuple(shown))]


def _joined(subjects: Iterable[Subject]) -> list[Subject]:
    """Join those that show the same step on the same sources, under the first one's title."""
    joined: dict[object, Subject] = {}
    for each in subjects:
        first = joined.setdefault(key := (each.sources, each.step), each)
        joined[key] = replace(first, findings=tuple(distinct(first.findings + each.findings)))
    return list(joined.values())


def _subjects_of(
    finding: Finding, sources: dict[str, SourceReport], blamed: set[str]
) -> list[Subject]:
    leads = [sources[name] for name in finding.sources if name in sources][:_MAX_AT_FAULT]
    if leads:
        own = _late_step(leads[0])
    elif finding.sources:
        return []
    elif finding.kind == "uneven_work":  # Nobody is at fault, but in each step somebody is late.
        leads = [max(sources.values(), key=_max_excess_ms)]
        own = _slowest_step(leads[0])
    else:
        leads = [_typical(list(sources.values()))]
        own = _typical_step(leads[0])
    steps: Sequence[int | None] = finding.steps[:_MAX_STEPS] or [own]
    if finding.kind == "hang":  # It begins where the steps end.
        steps = [None]
    names, reason = _with_peer(leads, sources, blamed), finding.kind.replace("_", " ")
    return [Subject(names, step, f"Step {step}: {reason}") for step in steps]


def _with_peer(
    leads: list[SourceReport], sources: dict[str, SourceReport], blamed: set[str]
) -> tuple[str, ...]:
    """Return the names of `leads`, and of a healthy source: at the same stage, if there is one."""
    names = tuple(each.name for each in leads)
    healthy = [each for name, each in sources.items() if name not in blamed and name not in names]
    peers = [each for each in healthy if each.stage == leads[0].stage] or healthy
    return (*names, _typical(peers).name) if peers else names


def _typical(sources: list[SourceReport]) -> SourceReport:
    stepping = [each for each in sources if each.step_count] or sources
    return sorted(stepping, key=lambda each: each.excess_ms or 0)[(len(stepping) - 1) // 2]


def _typical_step(source: SourceReport) -> int | None:
    return median_low((it.ms, it.number) for it in source.steps)[1] if source.steps else None


def _late_step(source: SourceReport) -> int | None:
    """Choose a typical one of the steps in which a source is late. The worst may be a fluke."""
    late = [each for each in source.steps if (each.excess_ms or 0) >= (source.excess_ms or 0)]
    ranked = [(each.excess_ms or 0, each.ms, each.number) for each in late]
    return median_low(ranked)[2] if ranked else _slowest_step(source)


def _slowest_step(source: SourceReport) -> int | None:
    steps = source.steps
    return max(steps, key=lambda it: (it.excess_ms or 0, it.ms)).number if steps else None


def _max_excess_ms(source: SourceReport) -> float:
    return max((each.excess_ms or 0 for each in source.steps), default=0)


def cut_excerpts(
    report: Report, subjects: list[Subject], index_of: Callable[[str], Index | str], budget: Budget
) -> list[TimelineWindow]:
    """Cut the subjects' windows as finely as the budget allows. Spare room goes to the next."""
    unmeasured = {each.name for each in report.sources if each.clock_bound_ns is None}
    views = []
    for subject in subjects:
        sources: Sources = {name: index_of(name) for name in subject.sources}
        is_aligned = unmeasured.isdisjoint(sources)
        found = _views(sources, subject.step, report.origin_ns, is_aligned=is_aligned)
        views += [(subject, *each) for each in found]
    windows, left_bytes = [], budget.max_bytes
    shares = [_WHOLE_SHARE if subject.step is None else 1 for subject, _, _ in views]
    for n, (subject, sources, view) in enumerate(views):
        room = budget._replace(max_bytes=int(left_bytes * shares[n] / sum(shares[n:])))
        if window := _fitted(subject, sources, view, room):
            windows.append(window)
            left_bytes -= budget.size_of(window)
    return windows


def _views(
    sources: Sources, step: int | None, origin_ns: int | None, *, is_aligned: bool
) -> Iterator[tuple[Sources, View]]:
    """Yield one view of all sources, or one of each if their clocks put them far apart."""
    stretches = {
        name: found
        for name, each in sources.items()
        if isinstance(each, Index) and (found := _stretch_ns(each, step, origin_ns))
    }
    if not stretches:
        return
    first_ns, last_ns = next(iter(stretches.values()))
    if not is_aligned or step is None:
        length_ns = max(end - start for start, end in stretches.values())
        first_ns, last_ns = min(min(stretches.values())), max(map(max, stretches.values()))
        if last_ns - first_ns > 3 * length_ns:
            for name, own in stretches.items():
                yield {name: sources[name]}, _view(origin_ns, *own, is_step=step is not None)
            return
    yield sources, _view(origin_ns, first_ns, last_ns, is_step=step is not None)


def _stretch_ns(index: Index, step: int | None, origin_ns: int | None) -> tuple[int, int] | None:
    if step is None:
        return extent_ns({"": index}, origin_ns)
    if not len(found := np.flatnonzero(index.steps.labels == step)):
        return None
    own = index.steps[found].shifted(index.zero_ns(origin_ns))
    return int(own.starts_ns[0]), int(own.ends_ns[0])


def _view(origin_ns: int | None, first_ns: int, last_ns: int, *, is_step: bool) -> View:
    margin_ns = int((last_ns - first_ns) * _MARGIN * is_step)
    return View(origin_ns, first_ns - margin_ns, last_ns + margin_ns + 1, 1, _ROWS)


def _fitted(subject: Subject, sources: Sources, view: View, room: Budget) -> TimelineWindow | None:
    max_marks = room.max_bytes // _BYTES_PER_MARK
    events = sum(each.events for each in sources.values() if isinstance(each, Index))
    if subject.step is None and events > max_marks:  # Skip the pixels that are far too narrow.
        view = replace(view, pixel_ns=1 + (view.to_ns - view.from_ns) // (16 * max_marks + 1))
    title = subject.title
    if len(sources) < len(subject.sources):
        title += f" ({', '.join(sources)})"
    while max_marks:
        window = cut_window(sources, view, max_marks)
        window = replace(window, title=title, step=subject.step, findings=[*subject.findings])
        if (size_bytes := room.size_of(window)) <= room.max_bytes:
            return window
        # Long names take more than was allowed for.
        rows = (row for each in window.sources for track in each.tracks for row in track.rows)
        marks = min(max_marks, sum(len(row.count) for row in rows))
        max_marks = int(0.9 * marks * room.max_bytes / size_bytes)
    return None
