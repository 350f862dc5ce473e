"""Deciding what `xbaton merge` and `convert` read, from the files and folders they were given."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from xbaton._model.selection import matches
from xbaton._storage.layout import MANIFEST, runs_under
from xbaton._traces.imports import import_all
from xbaton_core.text import Names, natural_key, plural, printable
from xbaton_xspace._errors import MergeError, TraceError
from xbaton_xspace._format.environment import Environment
from xbaton_xspace._format.file_types import stem
from xbaton_xspace._importing.debugger import reader as debugger
from xbaton_xspace._importing.debugger.files import find_dumps
from xbaton_xspace._importing.recognition import Format, format_of
from xbaton_xspace._importing.trace_json import is_export, is_trace
from xbaton_xspace._merge.merge import MergeInput, part_path, peek_file
from xbaton_xspace._merge.messages import LEFT_OUT, Messages

_XSPACE_NAME = re.compile(r".*\.xplane\.(pb|riegeli)(\.gz)?")
# A file with such a name is meant as a trace, so damage is an error and not a reason to skip it.
_CHROME_NAME = re.compile(r".*\.trace\.json(\.gz)?")
# JAX can write this beside its XSpace, with the same events.
_JAX_COPY = "perfetto_trace"
_IS_A_COPY = "is taken for a copy of an XSpace beside it, and is not read"
_SAME_CAPTURE_NS = 120 * 10**9


@dataclass(slots=True)
class Inputs:
    sources: list[MergeInput] = field(default_factory=list)
    formats: dict[Path, Format] = field(default_factory=dict)
    """The format of each path that needs importing. Until then, `sources` has one entry for it."""
    messages: Messages = field(default_factory=Messages)
    """The errors and warnings in the sessions' manifests."""
    notes: list[str] = field(default_factory=list)
    """A sentence for each file or folder that is not read, with the reason."""
    addresses: dict[str | None, str] = field(default_factory=dict)
    """The address of each host, by name."""
    is_partial: bool = False
    """Whether any session among the inputs is incomplete."""

    @property
    def is_lone(self) -> bool:
        """Whether the input is one source, outside any session and with no messages."""
        return len(self.sources) == 1 and not self.addresses and self.messages == Messages()


def find_inputs(
    paths: Sequence[Path], output: Path, only: Sequence[str], *, lone: bool = False
) -> Inputs:
    """List the traces at these paths. `lone` allows a single path to be a merged file."""
    inputs = Inputs()
    for path in paths:
        if lone and (merged := _merged_file_at(path)):
            if only:
                raise MergeError(f"--only: {merged} is merged already; name its sources' folder")
            inputs.sources.append(MergeInput(merged, stem(merged)))
        elif path.is_dir():
            for run in _choose_runs(path, inputs.notes):
                _add_run(run, only, inputs)
        elif path.name == MANIFEST:
            _add_run(path.parent, only, inputs)
        elif _is_earlier_output(path, output):
            inputs.notes.append(f"{path} is this merge's earlier output, and is not read")
        else:
            _add_files([path], only, inputs)
    inputs.sources = list(_without_repeats(inputs))
    return inputs


def import_inputs(inputs: Inputs, only: Sequence[str], scratch: Path) -> None:
    """Convert other formats to XSpaces, replacing each such path with the sources in it."""
    formats = {s.path: inputs.formats[s.path] for s in inputs.sources if s.path in inputs.formats}
    imported = import_all(formats, scratch)
    sources = []
    for source in inputs.sources:
        found = imported.get(source.path)
        if found is None or isinstance(found, TraceError):
            sources.append(replace(source, imported=found))
            continue
        for name, xspace in found.items():
            if matches(only, name, source.name):
                sources.append(MergeInput(source.path, printable(name), imported=xspace))
            else:
                inputs.messages.warnings.append(f"{printable(name)}: {LEFT_OUT}")
    for pattern in only:
        if not any(matches([pattern], *_names_of(source, inputs)) for source in sources):
            raise MergeError(f"--only: {pattern!r} matches no source")
    if not sources:
        raise MergeError("there are no traces to merge")
    inputs.sources = list(_with_distinct_names(sources))


def traces_at(folder: Path) -> list[Path]:
    """List the trace files in a run, or in all runs of a log folder, without debugger dumps."""
    traces = (path for run in runs_under(folder) or [folder] for path in _files_in(run))
    return sorted(traces, key=lambda path: natural_key(str(path)))


def _files_in(run: Path, copies: list[Path] | None = None) -> list[Path]:
    """List a run's trace files. One named like an XSpace beside it is added to `copies` instead."""
    paths = [path for path in run.iterdir() if not path.name.startswith(".")]
    xspaces = [path for path in paths if _XSPACE_NAME.fullmatch(path.name)]
    known = {*xspaces, *(path for dump in find_dumps(run)[0] for path in dump.files.values())}
    others = [path for path in paths if path not in known and _is_importable(path)]
    stems = {stem(path) for path in xspaces if others and not _merged_part(path)}
    stems |= {_JAX_COPY} if stems else set()
    if copies is not None:
        copies += (path for path in others if stem(path) in stems)
    return xspaces + [path for path in others if stem(path) not in stems]


def _is_importable(path: Path) -> bool:
    if not path.is_file():
        return False
    if (kind := format_of(path)) is Format.JSON:
        return is_trace(path) or (bool(_CHROME_NAME.fullmatch(path.name)) and not is_export(path))
    return bool(kind or _CHROME_NAME.fullmatch(path.name))


def _merged_file_at(path: Path) -> Path | None:
    traces = [path] if not path.is_dir() else [] if runs_under(path) else _files_in(path)
    return traces[0] if len(traces) == 1 and _merged_part(traces[0]) else None


def _merged_part(path: Path) -> int | None:
    return (peek_file(path) or Environment()).merged_part


def _choose_runs(folder: Path, notes: list[str]) -> list[Path]:
    """Take the newest capture of a log folder.

    Hosts that save on their own name their runs by the second, so one capture can lie in several.
    """
    runs = [run for run in runs_under(folder) if _traces_in(run) or _is_session(run)]
    if _traces_in(folder) or _is_session(folder):
        if runs:
            notes.append(f"the traces directly in {folder} are not read; name their files for that")
        runs = runs or [folder]
    if not runs:
        raise MergeError(
            f"{folder}: it holds no *.xplane.pb or other trace, directly or in plugins/profile"
        )
    if len(runs) == 1:
        return runs
    spans = _spans(runs)
    newest, *older = sorted(runs, key=lambda run: (spans[run], run.name), reverse=True)
    chosen, (start_ns, stop_ns) = [newest], spans[newest]
    for run in older:
        overlaps = start_ns < spans[run][1] and spans[run][0] < stop_ns
        # Wrong clocks can hide an overlap, but no host is in one capture twice.
        hosts = {stem(path) for each in chosen for path in _traces_in(each)}
        adds_hosts = hosts.isdisjoint(map(stem, _traces_in(run)))
        is_near = start_ns - spans[run][1] < _SAME_CAPTURE_NS
        if (overlaps or (is_near and adds_hosts)) and not any(map(_is_session, (run, *chosen))):
            chosen.insert(0, run)
    if others := len(runs) - len(chosen):
        names = ", ".join(run.name for run in chosen)
        notes.append(
            f"{folder} holds {plural(others, 'older run')} too; only the newest capture ({names}) "
            "is merged, so name another run's folder to merge that"
        )
    return chosen


def _spans(runs: list[Path]) -> dict[Path, tuple[int, int]]:
    """Find each run's start and stop, by one method for all: their traces, names or mtimes."""
    for date in _as_recorded, _as_named:
        with suppress(ValueError):
            return {run: date(run) for run in runs}
    return {run: (run.stat().st_mtime_ns,) * 2 for run in runs}


def _as_recorded(run: Path) -> tuple[int, int]:
    environments = [peek_file(path) or Environment() for path in _traces_in(run)]
    starts = (each.start_ns for each in environments if each.start_ns)
    return min(starts), max(each.stop_ns for each in environments if each.stop_ns)


def _as_named(run: Path) -> tuple[int, int]:
    digits = re.sub(r"[-_]", "", run.name)[:14]
    named_ns = int(datetime.strptime(f"{digits}Z", "%Y%m%d%H%M%S%z").timestamp()) * 10**9
    return named_ns, named_ns


def _is_session(run: Path) -> bool:
    return (run / MANIFEST).is_file()


def _traces_in(run: Path, copies: list[Path] | None = None) -> list[Path]:
    """List a run's traces, without merged files. If it holds debugger dumps, list the run too."""
    files = sorted(_files_in(run, copies), key=lambda path: natural_key(path.name))
    dumps = [run] if debugger.recognises(run) else []
    return [path for path in files if not _merged_part(path)] + dumps


def _is_earlier_output(path: Path, output: Path) -> bool:
    number = _merged_part(path)
    return bool(number and path.resolve() == part_path(output, number).resolve())


def _add_run(run: Path, only: Sequence[str], inputs: Inputs) -> None:
    if not _is_session(run):
        copies: list[Path] = []
        _add_files(_traces_in(run, copies), only, inputs)
        inputs.notes += (f"{path} {_IS_A_COPY}" for path in sorted(copies))
        return
    # Only sessions pay for pydantic's start-up.
    from xbaton._storage.folder import read_manifest
    from xbaton._traces.drift import drifts_of
    from xbaton._traces.merging import session_inputs, session_messages

    manifest = read_manifest(run / MANIFEST)
    if manifest.recorded_sources and not manifest.stored_sources:
        raise MergeError(f"{run}: its traces were left on their agents; gather them first")
    sources = session_inputs(manifest, run, only)
    messages = session_messages(manifest, sources)
    drifts = drifts_of(manifest)
    inputs.sources += (replace(source, drift=drifts[source.name]) for source in sources)
    inputs.addresses |= {host.name: host.address for host in manifest.hosts}
    inputs.messages.errors += messages.errors
    inputs.messages.warnings += messages.warnings
    listed = {stem(source.path) for source in session_inputs(manifest, run)}
    _add_files([path for path in _traces_in(run) if stem(path) not in listed], only, inputs)
    inputs.is_partial |= manifest.state != "complete"


def _add_files(paths: Sequence[Path], only: Sequence[str], inputs: Inputs) -> None:
    for path in paths:
        name, kind = printable(stem(path)), format_of(path)
        # Only importing tells the names of the tasks or hosts in TensorFlow's formats.
        if matches(only, name) or kind in (Format.STEP_STATS, Format.DUMP):
            inputs.sources.append(MergeInput(path, name))
            inputs.formats |= {path: kind} if kind else {}
        else:
            inputs.messages.warnings.append(f"{name}: {LEFT_OUT}")


def _without_repeats(inputs: Inputs) -> Iterator[MergeInput]:
    """Drop duplicates: a glob may name several files of a dump, or an XSpace and its copy."""
    seen: set[Path] = set()
    paths = (source.path for source in inputs.sources)
    xspaces = {_beside(path) for path in paths if _XSPACE_NAME.fullmatch(path.name)}
    for source in inputs.sources:
        kind, files = inputs.formats.get(source.path), {source.path}
        if kind is Format.DUMP:
            files = {path for dump in find_dumps(source.path)[0] for path in dump.files.values()}
        files = {path.resolve() for path in files}
        if _CHROME_NAME.fullmatch(source.path.name) and _beside(source.path) in xspaces:
            inputs.notes.append(f"{source.path} {_IS_A_COPY}")
        elif not files <= seen:
            seen |= files
            yield source
        elif kind is not Format.DUMP:
            inputs.notes.append(f"{source.path} is given twice, and is merged once")


def _beside(path: Path) -> tuple[Path, str]:
    return path.parent.resolve(), stem(path)


def _names_of(source: MergeInput, inputs: Inputs) -> tuple[str, ...]:
    return source.name, stem(source.path), source.host or "", inputs.addresses.get(source.host, "")


def _with_distinct_names(sources: list[MergeInput]) -> Iterator[MergeInput]:
    """Give each source its own name, adding the file's if several files hold the same task."""
    names, uses = Names(), Counter(source.name for source in sources)
    for source in sources:
        name, file = source.name, printable(stem(source.path))
        is_shared_task = uses[name] > 1 and source.imported and name not in file and file
        yield replace(source, name=names.claim(f"{file}-{name}" if is_shared_task else name))
