"""Reading a spooled trace for a coordinator, aligned to the session's time axis."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from xbaton_agent._capture.capture import SessionState
from xbaton_agent._capture.spool import KINETO
from xbaton_agent._conversions.runner import convert
from xbaton_core.failpoints import failpoint
from xbaton_core.rpc.agent_protocol import CHUNK_BYTES, pack_chunks
from xbaton_core.status import CaptureError, Status, advice_for
from xbaton_core.tasks import entered_in_thread, in_thread
from xbaton_protos.agent_pb2 import Chunk, FetchRequest, SourceReport, SummariseRequest
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.outline import Outline, extend_outline, read_outline
from xbaton_xspace._format.pieces import Piece, read_blocks, size_of
from xbaton_xspace._format.rewrite import Alignment, aligned
from xbaton_xspace._format.wire import Data, Span, open_data

_HEARTBEAT_S = 0.25


@dataclass(frozen=True, slots=True)
class AlignedTrace:
    data: Data
    pieces: list[Piece]
    outline: Outline | None = None
    """None for PyTorch's own trace."""


def held_source(capture: SessionState, key: str, *, kineto: bool = False) -> SourceReport:
    """Return the report of a source whose trace is in the spool, or raise CaptureError."""
    for source in capture.report.sources:
        if source.key == key and (source.kineto_bytes if kineto else source.size_bytes):
            return source
    raise CaptureError(Status.LOST, "the agent no longer holds this trace")


def alignment_of(source: SourceReport, request: FetchRequest | SummariseRequest) -> Alignment:
    return Alignment(
        offset_ns=request.clock_offset_ns + source.clock_offset_ns,
        bound_ns=request.clock_bound_ns + source.clock_bound_ns,
        origin_ns=request.origin_ns,
    )


@asynccontextmanager
async def open_aligned(capture: SessionState, request: FetchRequest) -> AsyncIterator[AlignedTrace]:
    """Open a trace that is aligned as it is read, so that the spool needs no second copy."""
    failpoint("agent.send")
    source = held_source(capture, request.source, kineto=request.kineto)
    size_bytes = source.kineto_bytes if request.kineto else source.size_bytes
    alignment = alignment_of(source, request)
    path = capture.spool.trace_path(capture.session_id, source.key, KINETO * request.kineto)
    files = ExitStack()
    try:
        async with entered_in_thread(lambda: files):
            file = await in_thread(lambda: files.enter_context(open_data(path)))
            if file.size != size_bytes:
                raise TraceError("its size has changed")
            if request.kineto:
                rank = request.kineto_rank if request.HasField("kineto_rank") else None
                content = await convert(
                    "kineto",
                    {"kineto": file},
                    # Not capped, since fetching is how a full spool gets emptied.
                    partial(capture.spool.receive, capture.session_id, files, capped=False),
                    offset_ns=alignment.offset_ns,
                    rank=source.rank if source.HasField("rank") else rank,
                    world_size=source.world_size,
                )
                yield AlignedTrace(content, [Span(0, content.size)])
            else:
                if head := capture.outlines.get(source.key):
                    outline = await in_thread(extend_outline, head[0], file, head[1])
                else:
                    outline = await in_thread(read_outline, file)
                yield AlignedTrace(file, await in_thread(aligned, outline, alignment), outline)
    except (OSError, TraceError) as error:
        advice = advice_for(error, "capture again")
        message = f"the agent cannot read its spooled trace ({error}); {advice}"
        raise CaptureError(Status.FAILED, message) from None


async def heartbeats(
    task: asyncio.Task[Any], every_s: float = _HEARTBEAT_S
) -> AsyncGenerator[None, None]:
    """Yield regularly until the task is done, since a coordinator gives up on a silent agent."""
    try:
        while not (await asyncio.wait([task], timeout=every_s))[0]:
            yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def chunks(capture: SessionState, request: FetchRequest) -> AsyncGenerator[Chunk, None]:
    async with AsyncExitStack() as stack:
        opening = asyncio.create_task(stack.enter_async_context(open_aligned(capture, request)))
        async for _ in await stack.enter_async_context(aclosing(heartbeats(opening))):
            yield Chunk()
        trace, position = opening.result(), request.position
        blocks = read_blocks(trace.data, trace.pieces, skip=position, block_bytes=CHUNK_BYTES)
        packed = pack_chunks(blocks, position, size_of(trace.pieces))
        while chunk := await in_thread(next, packed, None):
            yield chunk
