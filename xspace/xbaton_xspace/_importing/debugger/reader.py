"""Reading the dumps of `tf.debugging.experimental.enable_dump_debug_info`."""

from collections import Counter
from pathlib import Path

from xbaton_core.text import Names, file_safe
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._importing.debugger.converter import DumpConverter
from xbaton_xspace._importing.debugger.files import find_dumps
from xbaton_xspace._importing.debugger.program import GraphTable


def recognises(path: Path) -> bool:
    """Whether `path` is a folder with a dump in it, or one file of a dump."""
    try:
        return bool(find_dumps(path)[0])
    except OSError:
        return False


def read(path: Path, window_ns: tuple[int, int] | None = None) -> dict[str, TraceBuilder]:
    """Return a trace of each process's dump, by host, limited to the Unix times `window_ns`."""
    try:
        dumps, neighbours = find_dumps(path)
    except OSError as error:
        raise TraceError(f"it cannot be read ({error.strerror}: {error.filename})") from None
    if not dumps:
        message = "it holds no debugger dump; name the folder given to enable_dump_debug_info"
        raise TraceError(message)
    program = GraphTable(neighbours)
    hosts, names = Counter(dump.host for dump in dumps), Names()
    traces = {}
    for dump in dumps:
        trace = DumpConverter(dump, program, window_ns).finish()
        traces[names.claim(file_safe(dump.host or dump.prefix))] = trace
        if dump.host and hosts[dump.host] > 1:
            trace.warnings.append(
                f"{dump.prefix} is one of {hosts[dump.host]} dumps of this host in its folder; "
                "if they are of different runs, name one of its files to read it alone"
            )
    return traces
