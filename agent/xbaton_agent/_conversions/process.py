"""Converting a hook's files: PyTorch's trace, spans and steps, RunMetadata, and samples."""

import json
import socket
from pathlib import Path
from typing import BinaryIO

from xbaton_agent._conversions.samples import add_samples
from xbaton_agent._conversions.steps import Step, add_steps
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.builder import HOST_PLANE, PlaneBuilder, TraceBuilder


def convert(  # noqa: PLR0913
    output: BinaryIO,
    *,
    journal: Path,
    run_metadata: Path,
    window_ns: tuple[int, int],
    rank: int | None,
    world_size: int | None,
    kineto: Path | None = None,
    samples: Path | None = None,
    append_to_ns: int | None = None,
) -> None:
    """Write a trace, or only planes to append to the trace that began at `append_to_ns`."""
    trace = TraceBuilder()
    if kineto:
        from xbaton_xspace._importing.chrome import reader as chrome

        trace = chrome.read(kineto)
    if journal.stat().st_size or run_metadata.stat().st_size or not append_to_ns:
        plane = trace.plane(f"{HOST_PLANE} spans" if append_to_ns else HOST_PLANE)
        _add_journal(plane, journal, window_ns[0])
    if run_metadata.stat().st_size:
        _add_run_metadata(trace, run_metadata)
    if samples:
        add_samples(trace, samples, window_ns)
    if append_to_ns:
        trace.write_planes(output, append_to_ns)
        output.write(XSpace(warnings=trace.warnings).SerializeToString())
        return
    trace.hostnames = trace.hostnames or [socket.gethostname()]
    trace.rank, trace.world_size, trace.window_ns = rank, world_size, (window_ns[0], window_ns[1])
    trace.write(output)


def _add_journal(plane: PlaneBuilder, journal: Path, window_start_ns: int) -> None:
    threads: dict[str, str] = {}
    steps: list[Step] = []
    with journal.open("rb") as lines:
        for entries in map(json.loads, lines):
            threads |= entries.get("threads", {})
            steps += map(Step._make, entries.get("steps", ()))
            for name, stats, thread, start_ns, end_ns in entries.get("spans", ()):
                if start_ns < window_start_ns:
                    stats["began_earlier_ns"] = window_start_ns - start_ns
                from_ns = max(start_ns, window_start_ns)
                line = plane.line(("spans", thread), f"{threads.get(str(thread), 'thread')} spans")
                line.add(name, from_ns, max(0, end_ns - from_ns), stats)
    # Leave out a step that began before the window: it would look like a short one.
    add_steps(plane, [step for step in steps if window_start_ns <= step.start_ns <= step.end_ns])


def _add_run_metadata(trace: TraceBuilder, path: Path) -> None:
    from xbaton_xspace._importing.step_stats import reader as importer

    with path.open("rb") as file:
        while header := file.read(8):
            try:
                importer.add(trace, file.read(int.from_bytes(header, "little")))
            except TraceError as error:
                if (text := f"a RunMetadata was left out: {error}") not in trace.warnings:
                    trace.warnings.append(text)
