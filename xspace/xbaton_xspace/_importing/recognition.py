"""Recognising a trace's format by its content, and converting it to XSpaces."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path

from xbaton_core.files import scratch_folder
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.file_types import SUFFIX, is_gzipped, readable, stem
from xbaton_xspace._importing import trace_json
from xbaton_xspace._importing.debugger import reader as debugger
from xbaton_xspace._importing.step_stats import reader as step_stats


class Format(Enum):
    """The input formats that must be converted to an XSpace."""

    JSON = auto()
    STEP_STATS = auto()
    DUMP = auto()


def format_of(path: Path) -> Format | None:
    """Return the format to import, or None for an XSpace and for anything unrecognised."""
    with suppress(OSError, EOFError, zlib.error):
        if path.is_file() and trace_json.is_json(path):
            return Format.JSON
        if debugger.recognises(path):
            return Format.DUMP
        if path.is_file() and _is_step_stats(path):
            return Format.STEP_STATS
    return None


@contextmanager
def as_xspaces(path: Path, scratch: Path | None = None) -> Iterator[dict[str, Path]]:
    """Yield a plain XSpace for each source in `path`, by name. Copies are removed on exit.

    A path that is no trace at all may be yielded as it is: read it under `explaining_damage`.
    """
    if kind := format_of(path):
        with scratch_folder(scratch) as folder:
            yield import_into(folder, path, kind)
    else:
        with readable(path, scratch) as plain:
            yield {stem(path): plain}


def import_into(folder: Path, path: Path, kind: Format, threads: int = 1) -> dict[str, Path]:
    """Write each source in `path` as an XSpace into an empty folder. Return the paths by name."""
    traces = _read(path, kind, folder, threads)
    if len(traces) == 1 and kind is not Format.DUMP:
        traces = {stem(path): traces.popitem()[1]}
    paths = {name: folder / f"{number}{SUFFIX}" for number, name in enumerate(traces)}
    for name, written in paths.items():
        with written.open("wb") as file, closing(traces.pop(name)) as trace:
            trace.write(file)
    return paths


def _read(path: Path, kind: Format, scratch: Path, threads: int) -> dict[str, TraceBuilder]:
    if kind is Format.JSON:
        from xbaton_xspace._importing.chrome import reader as chrome

        return {stem(path): chrome.read(path, is_foreign=True, threads=threads)}
    if kind is Format.DUMP:
        return debugger.read(path)
    with readable(path, scratch) as plain:
        return step_stats.read(plain)


def _is_step_stats(path: Path) -> bool:
    with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
        return step_stats.recognises(file.read1(step_stats.HEAD_BYTES))
