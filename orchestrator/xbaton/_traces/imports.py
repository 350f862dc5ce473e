"""Importing the inputs that are not XSpaces, several at once when they are large."""

from pathlib import Path

from xbaton_xspace._errors import TraceError
from xbaton_xspace._importing.recognition import Format, import_into
from xbaton_xspace._importing.workload import share_out
from xbaton_xspace._workers import in_processes

_KILLED = (
    "an import was killed, probably for lack of memory; "
    "`xbaton convert` the files one at a time, and merge the results"
)

Imported = dict[str, Path] | TraceError


def import_all(formats: dict[Path, Format], scratch: Path) -> dict[Path, Imported]:
    """Import into `scratch`. Map each path to its XSpaces by source name, or to its error."""
    paths = list(formats)
    workers, threads = share_out(paths)
    jobs = [(scratch / str(n), *item, threads) for n, item in enumerate(formats.items())]
    return dict(zip(paths, in_processes(_import, jobs, workers, if_killed=_KILLED), strict=True))


def _import(folder: Path, path: Path, kind: Format, threads: int) -> Imported:
    folder.mkdir()
    try:
        return import_into(folder, path, kind, threads)
    except TraceError as error:
        return error
