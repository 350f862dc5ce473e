"""What `merge` and `convert` share: reading any traces, and writing one timeline in any format."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import click

from xbaton._cli.exits import Exit, fail, refusing, say
from xbaton._cli.render.messages import grouped, view_command
from xbaton._model.destinations import local_path_fault
from xbaton._storage.layout import MANIFEST, log_folder_of
from xbaton._traces.inputs import Inputs, find_inputs, import_inputs
from xbaton_core.files import PendingFile, scratch_folder
from xbaton_core.text import format_bytes, plural
from xbaton_xspace._errors import MergeError, TraceError
from xbaton_xspace._exporting.export import CHROME, PERFETTO, export
from xbaton_xspace._exporting.timeline import Timeline
from xbaton_xspace._format.file_types import SUFFIX, explaining_damage, readable
from xbaton_xspace._format.lines import count_events
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.pieces import write_pieces
from xbaton_xspace._format.rewrite import Shift
from xbaton_xspace._format.wire import Span, open_data
from xbaton_xspace._importing.trace_json import is_trace
from xbaton_xspace._importing.workload import is_slow
from xbaton_xspace._merge.editing.edits import Edits
from xbaton_xspace._merge.event_count import crowding_warning
from xbaton_xspace._merge.merge import MergeInput, MergeResult, MergeSettings, merge, peek_file
from xbaton_xspace._merge.messages import NO_EVENTS, Messages
from xbaton_xspace._merge.part import PartLimits
from xbaton_xspace._merge.xprof_cache import clear_xprof_cache

_ENDINGS = f"{SUFFIX} for XProf, {PERFETTO[0]} for Perfetto or {CHROME[0]} for Chrome's JSON"


@dataclass(frozen=True, slots=True)
class _Result:
    contents: dict[Path, str]
    """For each file that was written, a description such as "3 sources"."""
    messages: Messages
    merged: MergeResult | None = None


def write_timeline(
    paths: Sequence[Path],
    output: str,
    only: Sequence[str],
    settings: MergeSettings,
    *,
    is_conversion: bool = False,
) -> None:
    """Merge traces into `output`, and exit. A conversion writes a lone source without merging."""
    path, edits = _validate_output(output, is_conversion=is_conversion), settings.edits
    try:
        with refusing(MergeError):
            inputs = find_inputs(paths, path, only, lone=is_conversion)
            _refuse_to_replace(path, inputs)
            if edits and edits.correct_drift:
                _refuse_without_drift(inputs.sources)
            say("note", "\n".join(inputs.notes))
            if is_slow(list(inputs.formats)):
                say("note", f"importing {plural(len(inputs.formats), 'trace')}; this takes a while")
            path.parent.mkdir(parents=True, exist_ok=True)
            with scratch_folder(path.parent) as scratch:
                import_inputs(inputs, only, scratch)
                if is_conversion and inputs.is_lone:
                    result = _write_lone(inputs.sources[0], path, edits, scratch)
                else:
                    result = _write_merged(inputs, path, settings, scratch)
    except OSError as error:
        fail(f"{path} was not written ({error.strerror}: {error.filename or path})", Exit.FAILED)
    _report(result, path)
    is_partial = inputs.is_partial or (result.merged and result.merged.skipped)
    raise SystemExit(Exit.PARTIAL if is_partial else Exit.COMPLETE)


def _is_export(path: Path) -> bool:
    return path.name.endswith(PERFETTO + CHROME)


def _validate_output(output: str, *, is_conversion: bool) -> Path:
    path = Path(output)
    if cause := local_path_fault(output):
        fail(f"-o: {cause}")
    if output.endswith("/") or path.is_dir():
        fail(f"-o: {output} is a folder; name a file, such as {path / f'merged{SUFFIX}'}")
    is_known = _is_export(path) or path.name.endswith(SUFFIX)
    if not is_known and (is_conversion or path.suffix == ".gz"):
        fail(f"-o: {path.name} names no format; end it in {_ENDINGS}")
    return path


def _refuse_to_replace(path: Path, inputs: Inputs) -> None:
    if not path.exists():
        return
    if any(source.path.exists() and path.samefile(source.path) for source in inputs.sources):
        fail(f"{path}: the output would replace this, which is an input")
    is_captured = (found := peek_file(path)) and found.clock_bound_ns is not None
    if is_captured or path.name == MANIFEST or not path.is_file() or is_trace(path):
        fail(f"{path}: the output would replace this, which is no earlier output")


def _refuse_without_drift(sources: list[MergeInput]) -> None:
    causes = [f"{each.name}: {each.drift}" for each in sources if isinstance(each.drift, str)]
    if causes and len(causes) == len(sources):
        refusal = "no source can be corrected; leave the flag out, or name a session"
        fail("\n".join([f"--correct-drift: {refusal}", *grouped(causes)]))


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except TraceError as error:
        raise MergeError(f"{path}: {error}") from None


def _write_lone(source: MergeInput, path: Path, edits: Edits | None, scratch: Path) -> _Result:
    with (
        _errors_naming(source.path),
        readable(source.xspace(), scratch) as plain,
        explaining_damage(plain),
    ):
        final = _edited(source, plain, edits, scratch) if edits else plain
        if _is_export(path):
            return _export(Timeline([final], source.name), path)
        return _copy(final, path)


def _edited(source: MergeInput, plain: Path, edits: Edits, scratch: Path) -> Path:
    from xbaton_xspace._merge.editing.copies import EditSource, edit_all  # NumPy loads slowly.

    with open_data(plain) as data:
        outline = read_outline(data)
    if outline.environment.merged_part and edits == Edits():
        raise TraceError("it is merged already; for --keep-arrows, name its sources' folder")
    start_ns = outline.start_ns or 0
    original = EditSource(plain, source.name, Shift(start_ns, start_ns), source.drift)
    (result,) = edit_all([original], edits, scratch, to_merge=False)
    if isinstance(result, TraceError):
        raise result
    return result


def _copy(plain: Path, path: Path) -> _Result:
    with open_data(plain) as data, PendingFile(path) as pending:
        outline = read_outline(data)
        events = sum(count_events(data, line) for plane in outline.planes for line in plane.lines)
        write_pieces(data, [Span(0, data.size)], pending.file)
        pending.publish(durable=False)
    clear_xprof_cache(path)
    messages = Messages(list(outline.header.errors), list(outline.header.warnings))
    messages.warnings += [] if events else [NO_EVENTS]
    # A merge has warned already.
    if events > PartLimits().events and not outline.environment.merged_part:
        messages.warnings.append(crowding_warning(path.name, events))
    return _Result({path: plural(events, "event")}, messages)


def _write_merged(inputs: Inputs, path: Path, settings: MergeSettings, scratch: Path) -> _Result:
    if not _is_export(path):
        merged = merge(inputs.sources, path, inputs.messages, settings)
        contents = {part: plural(len(names), "source") for part, names in merged.parts.items()}
        return _Result(contents, merged.messages, merged)
    # Exporting parses every event anyway. Verify first, so that damage is traced to its input file.
    checking = replace(settings, verify=True, limits=PartLimits(events=math.inf))
    merged = merge(inputs.sources, scratch / f"merged{SUFFIX}", inputs.messages, checking)
    with _errors_naming(path):
        result = _export(Timeline(list(merged.parts), "", merged.messages), path)
    return replace(result, merged=replace(merged, split_notes=[]))


def _export(timeline: Timeline, path: Path) -> _Result:
    export(timeline, path)
    contents = f"{plural(timeline.sources, 'source')}, {plural(timeline.events, 'event')}"
    messages = timeline.messages()
    messages.warnings += [] if timeline.events else [NO_EVENTS]
    return _Result({path: contents}, messages)


def _report(result: _Result, path: Path) -> None:
    say("error", "\n".join(grouped(result.messages.errors)))
    split_notes = result.merged.split_notes if result.merged else []
    say("warning", "\n".join(grouped(result.messages.warnings) + split_notes))
    for part, contents in result.contents.items():
        click.echo(f"{part}: {contents}, {format_bytes(part.stat().st_size)}")
    run = path.resolve().parent
    if _is_export(path):
        click.echo("View it: open it in https://ui.perfetto.dev")
    elif not path.name.endswith(SUFFIX):
        say("note", f"XProf opens only files whose names end in {SUFFIX}")
    elif root := log_folder_of(run):
        click.echo(f"View it: {view_command(root)}")
    else:
        # XProf lists only what lies under plugins/profile, but opens any folder that a URL names.
        click.echo(f"View it: {view_command(path.parent)}")
        click.echo(f"    and open http://localhost:8791/?session_path={quote(str(run))}")
