"""Deciding what `xbaton merge` reads, from the files and folders that it was given."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xbaton._layout import MANIFEST, runs_under
from xbaton._selection import matches
from xbaton_xspace._environment import Environment
from xbaton_xspace._errors import MergeError
from xbaton_xspace._formats import stem
from xbaton_xspace._merge import LEFT_OUT, Input, Messages, part_path, peek
from xbaton_xspace._text import Names, natural_key, plural, printable

_TRACE_NAME = re.compile(r"[^.].*\.xplane\.(pb|riegeli)(\.gz)?")


@dataclass(slots=True)
class Inputs:
    sources: list[Input] = field(default_factory=list)
    messages: Messages = field(default_factory=Messages)
    """What the manifests of sessions say."""
    notes: list[str] = field(default_factory=list)
    """What was passed over, and why."""
    is_partial: bool = False
    """A session among them lacks data."""


def find_inputs(paths: Sequence[Path], output: Path, only: Sequence[str]) -> Inputs:
    inputs = Inputs()
    for path in paths:
        if path.is_dir():
            for run in _choose_runs(path, inputs.notes):
                _add_run(run, only, inputs)
        elif path.name == MANIFEST:
            _add_run(path.parent, only, inputs)
        elif _is_earlier_output(path, output):
            inputs.notes.append(f"{path} is this merge's earlier output, and is not read")
        else:
            _add_files([path], only, inputs)
    if not inputs.sources:
        raise MergeError("--only matches no source" if only else "there are no traces to merge")
    inputs.sources = _with_distinct_names(inputs)
    return inputs


def traces_at(folder: Path) -> list[Path]:
    """Every trace in a run, or in all the runs of a log folder."""
    paths = (path for run in runs_under(folder) or [folder] for path in run.iterdir())
    traces = (path for path in paths if _TRACE_NAME.fullmatch(path.name))
    return sorted(traces, key=lambda path: natural_key(str(path)))


def _choose_runs(folder: Path, notes: list[str]) -> list[Path]:
    """Take the newest capture of a log folder.

    Hosts that save on their own name their runs by the second, so one capture can lie in several.
    """
    runs = [run for run in runs_under(folder) or [folder] if _traces_in(run) or _is_session(run)]
    if not runs:
        raise MergeError(
            f"{folder}: it holds no *.xplane.pb to merge, directly or in plugins/profile"
        )
    if len(runs) == 1:
        return runs
    spans = {run: _span(run) for run in runs}
    newest = max(runs, key=lambda run: (spans[run][0], run.name))
    start_ns, stop_ns = spans[newest]
    chosen = [
        run
        for run in runs
        if run == newest
        or (start_ns < spans[run][1] and spans[run][0] < stop_ns and not _is_session(run))
    ]
    if others := len(runs) - len(chosen):
        names = ", ".join(run.name for run in chosen)
        notes.append(
            f"{folder} holds {plural(others, 'older run')} too; only the newest capture ({names}) "
            "is merged, so name another run's folder to merge that"
        )
    return chosen


def _span(run: Path) -> tuple[int, int]:
    """When a run was recorded, or failing that, written."""
    environments = [peek(path) or Environment() for path in _traces_in(run)]
    starts = [each.start_ns for each in environments if each.start_ns]
    stops = [each.stop_ns for each in environments if each.stop_ns]
    written_ns = run.stat().st_mtime_ns
    return min(starts, default=written_ns), max(stops, default=written_ns)


def _is_session(run: Path) -> bool:
    return (run / MANIFEST).is_file()


def _traces_in(run: Path) -> list[Path]:
    """A run's traces, without what earlier merges left there."""
    return [path for path in traces_at(run) if not (peek(path) or Environment()).merged_part]


def _is_earlier_output(path: Path, output: Path) -> bool:
    number = (peek(path) or Environment()).merged_part
    return bool(number and path.resolve() == part_path(output, number).resolve())


def _add_run(run: Path, only: Sequence[str], inputs: Inputs) -> None:
    if not _is_session(run):
        _add_files(_traces_in(run), only, inputs)
        return
    # Only sessions pay for pydantic's start-up.
    from xbaton._folder import read_manifest
    from xbaton._session.merging import session_inputs, session_messages

    manifest = read_manifest(run / MANIFEST)
    sources = session_inputs(manifest, run, only)
    messages = session_messages(manifest, sources)
    inputs.sources += sources
    inputs.messages.errors += messages.errors
    inputs.messages.warnings += messages.warnings
    listed = {source.path for source in session_inputs(manifest, run)}
    _add_files([path for path in _traces_in(run) if path not in listed], only, inputs)
    inputs.is_partial |= any(host.status != "ok" for host in manifest.hosts)


def _add_files(paths: Sequence[Path], only: Sequence[str], inputs: Inputs) -> None:
    for path in paths:
        name = printable(stem(path))
        if matches(only, name):
            inputs.sources.append(Input(path, name))
        else:
            inputs.messages.warnings.append(f"{name}: {LEFT_OUT}")


def _with_distinct_names(inputs: Inputs) -> list[Input]:
    names = Names()
    sources: dict[Path, Input] = {}
    for source in inputs.sources:
        if (path := source.path.resolve()) in sources:
            inputs.notes.append(f"{source.path} is given twice, and is merged once")
        else:
            sources[path] = replace(source, name=names.claim(source.name))
    return list(sources.values())
