"""A session's page as one file, which needs no daemon and no network."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import msgspec

from xbaton._model.manifest import Manifest
from xbaton._storage.layout import manifests_at
from xbaton._traces.analysing import traces_among
from xbaton._traces.indexes import UnavailableError, index_or_cause
from xbaton._traces.places import StoredTrace, locate
from xbaton._traces.report_json import report_to_json
from xbaton._web.pages import embedded, session_file
from xbaton_core.status import SetupError
from xbaton_core.text import distinct, format_bytes, format_ns, plural
from xbaton_xspace._analysis.reduce.sources import AnalysisInput
from xbaton_xspace._analysis.report import Report
from xbaton_xspace._errors import MergeError, TraceError
from xbaton_xspace._timeline.excerpts import Budget, choose_subjects, cut_excerpts
from xbaton_xspace._timeline.index import Index
from xbaton_xspace._timeline.model import TimelineWindow

MAX_EVENT_BYTES = 4 * 10**6
_MAX_CAUSES = 3
_NOT_AT_HAND = "Its trace was not among the files from which this page was made."


def report_html(report: Report, manifest: Manifest | None, paths: Sequence[Path]) -> str:
    """`paths` is what was analysed: a session's folder, or trace files. It may be empty."""
    with ExitStack() as stack:
        traces: Mapping[str, AnalysisInput | str]
        try:
            if manifest:
                traces = _in_session(report, manifest, paths)
            else:
                traces = {each.name: each for each in stack.enter_context(traces_among(paths))}
        except (MergeError, OSError, SetupError, TraceError) as error:  # They changed meanwhile.
            traces = {each.name: f"Its trace cannot be read: {error}." for each in report.sources}

        def index_of(name: str) -> Index | str:
            try:
                return trace if isinstance(trace := traces[name], str) else index_or_cause(trace)
            except UnavailableError as error:
                return str(error)

        absences = {name: it if isinstance(it, str) else None for name, it in traces.items()}
        return page_with_excerpts(report, manifest, absences, index_of)


def page_with_excerpts(
    report: Report,
    manifest: Manifest | None,
    absences: Mapping[str, str | None],
    index_of: Callable[[str], Index | str],
) -> str:
    """`absences` has None for each source with a trace, and for others it may say why not."""
    if not any(each.events for each in report.sources):  # It is a diagnosis.
        return session_file(report_to_json(report), manifest).html
    causes = {each.name: absences.get(each.name, _NOT_AT_HAND) for each in report.sources}

    @cache
    def index_noting_failure(name: str) -> Index | str:
        if isinstance(index := index_of(name), str):
            causes[name] = index
        return index

    subjects = choose_subjects(report, {name for name, cause in causes.items() if not cause})
    budget = Budget(MAX_EVENT_BYTES, lambda window: len(embedded(msgspec.to_builtins(window))))
    windows = cut_excerpts(report, subjects, index_noting_failure, budget)
    left_out = [*_describe_cuts(report, windows), *_describe_absences(report, windows, causes)]
    return session_file(report_to_json(report), manifest, windows, left_out).html


def _in_session(
    report: Report, manifest: Manifest, paths: Sequence[Path]
) -> dict[str, AnalysisInput | str]:
    if not (runs := [each.parent for path in paths for each in manifests_at(path)]):
        return {}
    run = next((each for each in runs if each.name == manifest.id), runs[-1])
    gather = f"xbaton gather {shlex.quote(str(run))}"
    found = locate(manifest, run, (each.name for each in report.sources), gather)
    return {
        name: _in_folder(it) if isinstance(it, StoredTrace) else it for name, it in found.items()
    }


def _in_folder(trace: StoredTrace) -> AnalysisInput | str:
    if trace.path.exists():
        return AnalysisInput(trace.source, trace.path)
    place = f"is only in {trace.bucket_url}" if trace.bucket_url else "is gone from its folder"
    return f"Its trace {place}."


def _describe_cuts(report: Report, windows: list[TimelineWindow]) -> Iterator[str]:
    """Say which sources, steps and detail the windows lack."""
    if not windows:
        return
    shown = {source.name for each in windows for source in each.sources if source.tracks}
    cuts = []
    if len(shown) < len(report.sources):
        cuts.append(f"it shows {len(shown):,} of the {len(report.sources):,} sources")
    named = {step for each in report.findings for step in each.steps}
    if lacking := named - {each.step for each in windows}:
        cuts.append(f"it has no close-up of {len(lacking):,} of the steps that the findings name")
    for window in windows:
        rows = (row for it in window.sources for track in it.tracks for row in track.rows)
        if any(count > 1 for row in rows for count in row.count) and window.pixel_ms > 1e-6:
            where = "the whole capture" if window.step is None else f"step {window.step}"
            cuts.append(
                f"in {where}, events under {format_ns(round(window.pixel_ms * 1e6))} are joined"
            )
    if cuts:
        yield (
            f"This file holds at most {format_bytes(MAX_EVENT_BYTES)} of events: "
            f"{'; '.join(distinct(cuts))}. A daemon's page, XProf and Perfetto show them all."
        )


def _describe_absences(
    report: Report, windows: list[TimelineWindow], causes: Mapping[str, str | None]
) -> Iterator[str]:
    """Say why sources have no events: those at fault, or any if there are no events at all."""
    blamed = distinct(name for each in report.findings for name in each.sources)
    absent = [name for name in blamed if causes.get(name)]
    if not (absent or windows):
        absent = [name for name, cause in causes.items() if cause]
    by_cause: dict[str | None, list[str]] = {}
    for name in absent:
        by_cause.setdefault(causes[name], []).append(name)
    for cause, (first, *others) in list(by_cause.items())[:_MAX_CAUSES]:
        more = f" The same goes for {plural(len(others), 'other source')}." if others else ""
        yield f"This file has no events of {first}. {cause}{more}"
    if rest := sum(map(len, list(by_cause.values())[_MAX_CAUSES:])):
        yield f"It also has none of {plural(rest, 'further source')}."
