"""Deciding what `xbaton merge` reads, from the files and folders that it was given."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from xbaton._layout import MANIFEST, runs_under
from xbaton._selection import matches
from xbaton_xspace._environment import Environment
from xbaton_xspace._errors import MergeError
from xbaton_xspace._formats import stem
from xbaton_xspace._merge import LEFT_OUT, Input, Messages, part_path, peek
from xbaton_xspace._text import Names, natural_key, plural, printable

_TRACE_NAME = re.compile(r"[^.].*\.xplane\.(pb|riegeli)(\.gz)?")
_SAME_CAPTURE_NS = 120 * 10**9


@dataclass(slots=True)
class Inputs:
    sources: list[Input] = field(default_factory=list)
    messages: Messages = field(default_factory=Messages)
    """What the manifests of sessions say."""
    notes: list[str] = field(default_factory=list)
    """What was passed over, and why."""
    addresses: dict[str | None, str] = field(default_factory=dict)
    """By host name."""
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
    for pattern in only:
        if not any(
            matches(
                [pattern], source.name, source.host or "", inputs.addresses.get(source.host, "")
            )
            for source in inputs.sources
        ):
            raise MergeError(f"--only: {pattern!r} matches no source")
    if not inputs.sources:
        raise MergeError("there are no traces to merge")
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
    """Date all runs in one way: by their traces if they all tell, else by name, else by mtime."""
    for date in _as_recorded, _as_named:
        with suppress(ValueError):
            return {run: date(run) for run in runs}
    return {run: (run.stat().st_mtime_ns,) * 2 for run in runs}


def _as_recorded(run: Path) -> tuple[int, int]:
    environments = [peek(path) or Environment() for path in _traces_in(run)]
    starts = (each.start_ns for each in environments if each.start_ns)
    return min(starts), max(each.stop_ns for each in environments if each.stop_ns)


def _as_named(run: Path) -> tuple[int, int]:
    digits = re.sub(r"[-_]", "", run.name)[:14]
    named_ns = int(datetime.strptime(f"{digits}Z", "%Y%m%d%H%M%S%z").timestamp()) * 10**9
    return named_ns, named_ns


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
    inputs.addresses |= {host.name: host.address for host in manifest.hosts}
    inputs.messages.errors += messages.errors
    inputs.messages.warnings += messages.warnings
    listed = {source.path for source in session_inputs(manifest, run)}
    _add_files([path for path in _traces_in(run) if path not in listed], only, inputs)
    inputs.is_partial |= manifest.state != "complete"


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
