"""Reducing many sources to profiles, on all cores, with one source at a time on each."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xbaton_core.heap import reuse_freed_memory
from xbaton_core.text import natural_key, plural
from xbaton_protos.history_pb2 import History
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._analysis.reduce.history.digest import Digest, digest_of
from xbaton_xspace._analysis.reduce.imported import open_imported
from xbaton_xspace._analysis.reduce.inactivity import RecordingEnd
from xbaton_xspace._analysis.reduce.profile import Profile, profile
from xbaton_xspace._analysis.reduce.reading import PlaneReader, StoredPlane
from xbaton_xspace._errors import TraceError, refusing_unreadable
from xbaton_xspace._format.devices import lacks_device_events
from xbaton_xspace._format.file_types import explaining_damage
from xbaton_xspace._format.history import read_history
from xbaton_xspace._format.numerics import DebuggedProcess, read_watched
from xbaton_xspace._format.outline import Outline, read_outline
from xbaton_xspace._format.wire import open_data
from xbaton_xspace._importing import workload
from xbaton_xspace._workers import in_processes

# Starting the workers takes as long as reading this much of an XSpace.
_PARALLEL_BYTES = 20_000_000
_TOTAL_BINS, _MIN_BINS, _MAX_BINS = 1_000_000, 500, 8000
_MAX_NAMES = 3
# An upper bound: on a busy host, stopping the profiler took 3 µs per event in PyTorch, 7 in JAX.
_STOP_NS_PER_EVENT = 25_000
# Use the session's end only if it is this much before the trace's stop time: a session that
# ended early only copies its end from its traces.
_STOP_MARGIN_NS = 10**7


@dataclass(frozen=True, slots=True)
class AnalysisInput:
    """A trace to analyse. Fields that are None are taken from the trace."""

    name: str
    path: Path
    host: str | None = None
    rank: int | None = None
    world_size: int | None = None
    outline: Outline | None = None
    """For a merged file: an outline that has only this source's planes."""
    stop_ns: int | None = None
    """The Unix time at which the session's window closed."""
    is_json: bool = False
    """Whether it is Chrome's JSON, rather than a plain XSpace."""


@dataclass(frozen=True, slots=True)
class SourceProfile:
    name: str
    host: str | None
    rank: int | None
    world_size: int | None
    start_ns: int | None
    """The Unix time from which the profile's times count."""
    stop_ns: int | None
    clock_bound_ns: int | None
    profile: Profile
    lacks_device_events: bool
    warnings: list[str]
    watched: list[DebuggedProcess]
    history: Digest | None = None
    """Set if the source is a history."""


class OpenTrace(NamedTuple):
    outline: Outline
    planes: Sequence[PlaneReader]
    """Their times count from the outline's `start_ns`. A history has none."""
    history: History | None = None
    watched: Iterable[DebuggedProcess] = ()


def names_of(sources: Sequence[SourceProfile]) -> str:
    names = ", ".join(sorted((each.name for each in sources), key=natural_key)[:_MAX_NAMES])
    return names + (f" and {plural(more, 'other')}" if (more := len(sources[_MAX_NAMES:])) else "")


def read_sources(
    subjects: Sequence[AnalysisInput], session_sources: int = 0
) -> list[SourceProfile | TraceError]:
    """`session_sources` counts the whole session's sources, if `subjects` are only some."""
    xspaces = {each.path for each in subjects if not each.is_json and each.path.exists()}
    texts = [each.path for each in subjects if each.is_json]
    workers, threads = workload.share_out(texts)
    is_large = sum(path.stat().st_size for path in xspaces) >= _PARALLEL_BYTES
    return in_processes(
        read_source,
        [(subject, session_sources or len(subjects), threads) for subject in subjects],
        len(subjects) if is_large and not workload.is_slow(texts) else workers,
        if_killed="a worker was killed, probably for lack of memory",
        error_type=TraceError,
        start_method="spawn",  # After a capture, this process has gRPC threads.
    )


def read_source(
    subject: AnalysisInput, session_sources: int, threads: int = 1
) -> SourceProfile | TraceError:
    """Reduce one source. The more sources its session has, the coarser is its timeline."""
    reuse_freed_memory()
    try:
        with open_trace(subject, threads) as trace:
            return _reduce(subject, trace, session_sources)
    except TraceError as error:
        return error


@contextmanager
def open_trace(subject: AnalysisInput, threads: int = 1) -> Iterator[OpenTrace]:
    """Any failure to read, also within the block, raises TraceError."""
    with refusing_unreadable():
        if subject.is_json:
            from xbaton_xspace._importing.chrome import reader as chrome

            trace = chrome.read(subject.path, is_foreign=True, is_lean=True, threads=threads)
            with closing(trace):
                yield OpenTrace(*open_imported(trace))
            return
        with explaining_damage(subject.path), open_data(subject.path) as data:
            outline = subject.outline or read_outline(data)
            origin_ns = 0 if outline.environment.start_ns else outline.start_ns or 0
            history = read_history(data, outline)
            planes = [StoredPlane(data, each, origin_ns) for each in outline.planes if not history]
            yield OpenTrace(outline, planes, history, read_watched(data, outline, subject.name))


def _reduce(subject: AnalysisInput, trace: OpenTrace, session_sources: int) -> SourceProfile:
    outline, planes, history, watched = trace
    bins = min(_MAX_BINS, max(_MIN_BINS, _TOTAL_BINS // session_sources))
    environment, events = outline.environment, SourceEvents(planes)
    # A merged file records only when the last of its sources ended.
    stop_ns = None if environment.merged_part else environment.stop_ns
    return SourceProfile(
        name=subject.name,
        host=subject.host or next(iter(outline.header.hostnames), None),
        rank=environment.rank if subject.rank is None else subject.rank,
        world_size=subject.world_size or environment.world_size,
        start_ns=outline.start_ns,
        stop_ns=stop_ns,
        clock_bound_ns=environment.clock_bound_ns,
        profile=profile(events, bins, _recording_end(subject, outline, events.count, stop_ns)),
        lacks_device_events=lacks_device_events(outline),
        warnings=list(outline.header.warnings),
        watched=list(watched),
        history=digest_of(history, session_sources) if history else None,
    )


def _recording_end(
    subject: AnalysisInput, outline: Outline, events: int, stamp_ns: int | None
) -> RecordingEnd:
    """Work out when recording ended, so that a profiler's slow stop is not taken for a hang."""
    stopping_ns = events * _STOP_NS_PER_EVENT
    if not (stamp_ns and (start_ns := outline.start_ns)):
        return RecordingEnd(stopping_ns=stopping_ns)
    is_on_session_clock = outline.environment.clock_bound_ns is not None
    if is_on_session_clock and subject.stop_ns and subject.stop_ns < stamp_ns - _STOP_MARGIN_NS:
        return RecordingEnd(closed_ns=subject.stop_ns - start_ns)
    return RecordingEnd(stamp_ns - start_ns, stopping_ns)
