"""Sending summaries of spooled traces, so that a coordinator can judge a job without the traces."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import ExitStack, aclosing
from dataclasses import asdict
from functools import partial

from xbaton_agent._capture.capture import SessionState
from xbaton_agent._conversions.runner import convert, converter_memory_bytes
from xbaton_agent._serving.fetching import alignment_of, heartbeats, held_source
from xbaton_core.failpoints import failpoint
from xbaton_core.rpc.agent_protocol import CHUNK_BYTES, SUMMARY_VERSION
from xbaton_core.status import CaptureError, Status
from xbaton_core.tasks import entered_in_thread, in_thread
from xbaton_protos.agent_pb2 import SourceToSummarise, SummariseReply, SummariseRequest, SummaryPart
from xbaton_xspace._format.wire import open_data

_MIN_WAIT_MS = 100
_SMALL_BYTES, _MAX_BATCH = 4 * 10**6, 16


async def summaries(
    capture: SessionState, request: SummariseRequest
) -> AsyncGenerator[SummariseReply, None]:
    """Yield heartbeats, and then each source's summary or the reason why it has none."""
    if request.version != SUMMARY_VERSION:
        older = "the agent" if request.version > SUMMARY_VERSION else "the coordinator"
        raise CaptureError(Status.FAILED, f"its summaries are another release's; upgrade {older}")
    task = asyncio.create_task(_summarise_all(capture, request), name="summarise")
    async with aclosing(heartbeats(task, max(_MIN_WAIT_MS, request.wait_ms) / 1000)) as waiting:
        async for _ in waiting:
            yield SummariseReply()
    for reply in replies(task.result()):
        yield reply


async def summarise(
    capture: SessionState, request: SummariseRequest, batch: Sequence[SourceToSummarise]
) -> Sequence[SummaryPart]:
    """Return a whole part for each source, made by one child. Raise CaptureError or OSError."""
    failpoint("agent.summarise")
    spool, files, traces, sources = capture.spool, ExitStack(), {}, {}
    async with entered_in_thread(lambda: files):
        for number, source in enumerate(batch):
            report, label = held_source(capture, source.key), f"trace{number}"
            path = spool.trace_path(capture.session_id, source.key)
            traces[label] = await in_thread(files.enter_context, open_data(path))
            if traces[label].size != report.size_bytes:
                raise CaptureError(Status.FAILED, "the size of a spooled trace has changed")
            alignment = asdict(alignment_of(report, request))
            sources[label] = {
                "key": source.key,
                "name": source.name,
                "stop_ns": source.stop_ns,
                "alignment": alignment,
            }
        output = await convert(
            "summary",
            traces,
            partial(spool.receive, capture.session_id, files, capped=False),
            sources=sources,
            session_sources=request.session_sources,
            max_memory_bytes=converter_memory_bytes(),
        )
        return SummariseReply.FromString(await in_thread(output.read, 0, output.size)).parts


async def _summarise_all(capture: SessionState, request: SummariseRequest) -> list[SummaryPart]:
    async def attempt(batch: Sequence[SourceToSummarise]) -> Sequence[SummaryPart]:
        try:
            return await summarise(capture, request, batch)
        except (CaptureError, OSError) as error:
            return [SummaryPart(source=each.key, failure=str(error)) for each in batch]

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(attempt(batch)) for batch in _batches(capture, request)]
    return [part for task in tasks for part in task.result()]


def _batches(capture: SessionState, request: SummariseRequest) -> Iterator[list[SourceToSummarise]]:
    """Give a large trace a child of its own. Small ones share one, whose start costs the most."""
    sizes_bytes = {each.key: each.size_bytes for each in capture.report.sources}
    small = []
    for source in request.sources:
        if 0 < sizes_bytes.get(source.key, 0) < _SMALL_BYTES:
            small.append(source)
        else:
            yield [source]
    yield from (small[at : at + _MAX_BATCH] for at in range(0, len(small), _MAX_BATCH))


def replies(whole: Iterable[SummaryPart]) -> Iterator[SummariseReply]:
    """Join small summaries and split large ones, so that no reply holds much over a chunk."""
    reply, size_bytes = SummariseReply(), 0
    for summary in whole:
        *leading, summary.data = _split(summary.data)
        for part in [*(SummaryPart(source=summary.source, data=it) for it in leading), summary]:
            if reply.parts and size_bytes + part.ByteSize() > CHUNK_BYTES:
                yield reply
                reply, size_bytes = SummariseReply(), 0
            reply.parts.append(part)
            size_bytes += part.ByteSize()
    yield reply


def _split(data: bytes) -> list[bytes]:
    return [data[at : at + CHUNK_BYTES] for at in range(0, len(data) or 1, CHUNK_BYTES)]
