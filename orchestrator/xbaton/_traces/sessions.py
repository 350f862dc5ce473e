"""Analysing a session: from its agents' summaries while it runs, and else from its traces."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from pathlib import Path

from xbaton._model.manifest import HostRecord, Manifest, SourceRecord
from xbaton._storage.layout import REPORT
from xbaton._storage.summary_file import SummaryFile
from xbaton._traces.report_json import report_from_json
from xbaton_core.failpoints import failpoint
from xbaton_core.status import HISTORY_KEY, SetupError, SourceKind, Status
from xbaton_core.text import plural
from xbaton_xspace._analysis.analysis import analyse
from xbaton_xspace._analysis.garbage import without_collection
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, SourceProfile, read_sources
from xbaton_xspace._analysis.report import Report
from xbaton_xspace._analysis.summaries import decode_summary
from xbaton_xspace._errors import TraceError

_MAX_MISSING = 10


@dataclass(slots=True)
class _Inventory:
    subjects: list[AnalysisInput] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """A sentence for each source or host that gave nothing."""
    in_bucket: int = 0
    on_agents: int = 0


def analyse_session(manifest: Manifest, run: Path) -> Report:
    """Analyse the session in the folder `run`. The report lists any sources that are absent.

    If the session's stored report covers a trace that is not in the folder, that is the result.
    """
    failpoint("session.analyse")
    is_short = any(each.in_report and not _is_in(run, each) for each in manifest.sources)
    if is_short and (stored := stored_report(manifest, run)):
        return stored
    with without_collection():
        read = {name: _decoded(summary) for name, summary in SummaryFile(run)}
    found = _take_inventory(manifest, run, read)
    traces = [each for each in found.subjects if each.name not in read]
    profiles = read_sources(traces, len(found.subjects))
    read |= {each.name: profile for each, profile in zip(traces, profiles, strict=True)}
    sources, missing = [], found.missing
    for subject in found.subjects:
        if isinstance(source := read[subject.name], SourceProfile):
            sources.append(_placed(source, subject))
        else:
            missing.append(f"{subject.name} is left out: {source}")
    if found.on_agents and not found.subjects:
        raise SetupError("the session has no report, and agents hold its traces; gather them first")
    missing = shortened(missing)
    for count, holder in (found.in_bucket, "the bucket holds"), (found.on_agents, "agents hold"):
        missing += [f"this leaves out {plural(count, 'source')} that only {holder}"] * bool(count)
    return analyse(sources, missing, is_diagnosis=bool(manifest.policy.since_ms))


def stored_report(manifest: Manifest, run: Path) -> Report | None:
    """Return the report that was made from the summaries, if the folder has it."""
    path = run / REPORT
    if not (manifest.report_file and path.exists()):
        return None
    report = report_from_json(path.read_bytes(), str(path))
    if later := [each.name for each in manifest.stored_sources if not each.in_report]:
        note = (
            f"this report was made before {plural(len(later), 'further source')} arrived, such as "
            f"{later[0]}; gather all traces to have them analysed together"
        )
        return replace(report, notes=[note, *report.notes])
    return report


def shortened(missing: list[str]) -> list[str]:
    more = len(missing[_MAX_MISSING:])
    return missing[:_MAX_MISSING] + [f"{plural(more, 'further source')} not analysed"] * bool(more)


def _is_in(run: Path, source: SourceRecord) -> bool:
    return bool(source.file and (run / Path(source.file).name).exists())


def _decoded(summary: bytes) -> SourceProfile | TraceError:
    try:
        return decode_summary(summary)
    except TraceError as error:
        return error


def _placed(source: SourceProfile, subject: AnalysisInput) -> SourceProfile:
    """Put the manifest's name, host and rank over those of the trace."""
    return replace(
        source,
        name=subject.name,
        host=subject.host,
        rank=source.rank if subject.rank is None else subject.rank,
        world_size=subject.world_size or source.world_size,
    )


def _take_inventory(manifest: Manifest, run: Path, summarised: Container[str]) -> _Inventory:
    found, what = _Inventory(), "history" if manifest.policy.since_ms else "trace"
    for host in manifest.hosts:
        has_data = any(each.has_trace or each.name in summarised for each in host.sources)
        if host.status is not Status.OK and not has_data:
            found.missing.append(f"{host.name} gave no {what} ({host.status or 'not gathered'})")
            continue
        for source in host.sources:
            if source.kind is SourceKind.STACKS and not source.key.endswith(HISTORY_KEY):
                continue
            is_remote = source.file and (manifest.location or source.location)
            if source.name in summarised:
                found.subjects.append(_subject(manifest, host, source, run))
            elif is_remote and not _is_in(run, source):
                found.in_bucket += 1
            elif source.file:
                found.subjects.append(
                    _subject(manifest, host, source, run / Path(source.file).name)
                )
            elif source.left_on_agent:
                found.on_agents += 1
            elif source.kind is SourceKind.PROFILER:
                status = source.status or "not gathered"
                found.missing.append(f"{source.name} gave no {what} ({status})")
    return found


def _subject(
    manifest: Manifest, host: HostRecord, source: SourceRecord, path: Path
) -> AnalysisInput:
    stop_ns = min(filter(None, [manifest.stop_ns, source.stop_ns]), default=None)
    place = host.name, source.rank, source.world_size
    return AnalysisInput(source.name, path, *place, stop_ns=stop_ns)
