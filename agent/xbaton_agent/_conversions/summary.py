"""Boiling a spooled trace down to its summary, with the code that `xbaton analyze` uses."""

import resource
from pathlib import Path
from typing import BinaryIO

from xbaton_core.text import format_bytes
from xbaton_protos.agent_pb2 import SummaryPart, TraceContents
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.rewrite import Alignment, aligned_outline
from xbaton_xspace._format.wire import open_data


def convert(
    output: BinaryIO,
    *,
    trace: Path,
    name: str,
    stop_ns: int,
    session_sources: int,
    max_memory_bytes: int | None,
    **alignment: int,
) -> None:
    """Write a SummaryPart that holds the whole summary of the trace, as it would be fetched."""
    if max_memory_bytes:  # Past a container's limit, the kernel would kill the agent too.
        resource.setrlimit(resource.RLIMIT_DATA, (max_memory_bytes, max_memory_bytes))
    from xbaton_xspace._analysis.reduce.sources import AnalysisInput, read_source
    from xbaton_xspace._analysis.summaries import encode_summary

    with open_data(trace) as data:
        outline = aligned_outline(read_outline(data), Alignment(**alignment))
    subject = AnalysisInput(name, trace, outline=outline, stop_ns=stop_ns or None)
    try:
        if isinstance(source := read_source(subject, session_sources), TraceError):
            raise source
    except MemoryError:
        limit = f" than {format_bytes(max_memory_bytes)}" if max_memory_bytes else ""
        raise TraceError(f"its summary needs more memory{limit}") from None
    contents = TraceContents(
        planes=outline.active_planes,
        devices=outline.active_devices,
        errors=outline.header.errors,
        warnings=outline.header.warnings,
    )
    output.write(SummaryPart(data=encode_summary(source), contents=contents).SerializeToString())
