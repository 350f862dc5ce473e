"""Importing the inputs that are not XSpaces, several at once when they are large."""

from collections.abc import Sequence
from pathlib import Path

from xbaton_xspace._errors import TraceError
from xbaton_xspace._importing.recognition import Format, import_into
from xbaton_xspace._workers import in_processes

# An import takes about a second for this much text, which gzip would shrink 20 times.
_SLOW_BYTES = 20_000_000
_PACKING = 20
_MAX_WORKERS = 8
_KILLED = (
    "an import was killed, probably for lack of memory; "
    "`xbaton convert` the files one at a time, and merge the results"
)

Imported = dict[str, Path] | TraceError


def is_slow(paths: Sequence[Path]) -> bool:
    return sum(map(_text_bytes, paths)) > _SLOW_BYTES


def import_all(formats: dict[Path, Format], scratch: Path) -> dict[Path, Imported]:
    """Import into `scratch`. Map each path to its XSpaces by source name, or to its error."""
    paths = list(formats)
    jobs = [(scratch / str(number), *item) for number, item in enumerate(formats.items())]
    workers = min(_MAX_WORKERS, _room_for_workers(paths)) if is_slow(paths) else 1
    return dict(zip(paths, in_processes(_import, jobs, workers, if_killed=_KILLED), strict=True))


def _import(folder: Path, path: Path, kind: Format) -> Imported:
    folder.mkdir()
    try:
        return import_into(folder, path, kind)
    except TraceError as error:
        return error


def _room_for_workers(paths: Sequence[Path]) -> int:
    """Count the imports that fit in half the free memory. Each needs less than its text's size."""
    import psutil

    return int(psutil.virtual_memory().available) // 2 // max(map(_text_bytes, paths))


def _text_bytes(path: Path) -> int:
    return path.stat().st_size * (_PACKING if path.suffix == ".gz" else 1)
