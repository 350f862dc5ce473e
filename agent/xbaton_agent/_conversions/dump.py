"""Converting the part of a debugger dump that this host wrote during the window."""

import socket
from pathlib import Path
from typing import BinaryIO

from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._importing.debugger import reader as debugger


def convert(output: BinaryIO, *, folder: str, window_ns: tuple[int, int]) -> None:
    traces = list(debugger.read(Path(folder), window_ns).values())
    if len({tuple(trace.hostnames) for trace in traces}) > 1:  # The hosts share the folder.
        traces = [trace for trace in traces if socket.gethostname() in trace.hostnames]
    first, *others = [trace for trace in traces if trace.events] or [TraceBuilder()]
    first.window_ns = window_ns
    first.warnings += (text for trace in others for text in trace.warnings)
    origin_ns = first.span_ns()[0]
    first.write(output)
    for trace in others:
        trace.write_planes(output, origin_ns)
