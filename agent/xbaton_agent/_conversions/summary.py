"""Boiling spooled traces down to their summaries, with the code that `xbaton analyze` uses."""

import resource
from pathlib import Path
from typing import BinaryIO, TypedDict

from xbaton_core.text import format_bytes
from xbaton_protos.agent_pb2 import SummariseReply, SummaryPart, TraceContents
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.rewrite import Alignment, aligned_outline
from xbaton_xspace._format.wire import open_data


class Source(TypedDict):
    key: str
    name: str
    stop_ns: int
    alignment: dict[str, int]


def convert(
    output: BinaryIO,
    *,
    sources: dict[str, Source],
    session_sources: int,
    max_memory_bytes: int | None,
    **traces: Path,
) -> None:
    """Write a SummariseReply with one part for each source. `traces` has the keys of `sources`."""
    if max_memory_bytes:  # Past a container's limit, the kernel would kill the agent too.
        resource.setrlimit(resource.RLIMIT_DATA, (max_memory_bytes, max_memory_bytes))
    for label, source in sources.items():
        try:
            part = _summarise(traces[label], source, session_sources)
        except TraceError as error:
            part = SummaryPart(failure=str(error))
        except MemoryError:
            limit = f" than {format_bytes(max_memory_bytes)}" if max_memory_bytes else ""
            part = SummaryPart(failure=f"it needs more memory{limit}")
        part.source = source["key"]
        output.write(SummariseReply(parts=[part]).SerializeToString())


def _summarise(trace: Path, source: Source, session_sources: int) -> SummaryPart:
    """Summarise a trace as it would be fetched: on the session's time axis."""
    from xbaton_xspace._analysis.reduce.sources import AnalysisInput, read_source
    from xbaton_xspace._analysis.summaries import encode_summary

    with open_data(trace) as data:
        outline = aligned_outline(read_outline(data), Alignment(**source["alignment"]))
    subject = AnalysisInput(source["name"], trace, outline=outline, stop_ns=source["stop_ns"])
    if isinstance(profile := read_source(subject, session_sources), TraceError):
        raise profile
    contents = TraceContents(
        planes=outline.active_planes,
        devices=outline.active_devices,
        errors=outline.header.errors,
        warnings=outline.header.warnings,
    )
    return SummaryPart(data=encode_summary(profile), contents=contents)
