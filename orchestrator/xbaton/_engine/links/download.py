"""Receiving one trace from an agent, chunk by chunk."""

import time
from collections.abc import Callable
from typing import BinaryIO

from xbaton._session.events import Fetch
from xbaton_core.failpoints import failpoint
from xbaton_core.files import start_writeback
from xbaton_core.rpc.agent_protocol import DamagedChunkError, unpack_chunk
from xbaton_core.tasks import in_thread
from xbaton_protos import agent_pb2 as pb
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES

# A larger write takes one large folio of the page cache, which in a virtual machine costs five
# times as much for each byte.
_WRITE_BYTES = 128 * 1024
_WRITEBACK_BYTES = 16 * 2**20
_MAX_HEARTBEATS_PER_S = 50
_MAX_DAMAGED_IN_A_ROW = 3


class Download:
    """Writes only validated chunks, so `position` is always a safe place to resume from."""

    def __init__(self, order: Fetch, output: BinaryIO, progress: Callable[[int], None]) -> None:
        self.order = order
        self.position = 0
        self.heard_at = self._began_at = time.monotonic()
        self._heartbeats = self._writeback_position = self._damaged = 0
        self._output = output
        self._progress = progress
        self._total_bytes: int | None = None

    @property
    def is_complete(self) -> bool:
        return self.position == self._total_bytes

    def count_damage(self, _: DamagedChunkError) -> bool:
        """Count a damaged chunk, and return whether to ask for it again."""
        self._damaged += 1
        return self._damaged < _MAX_DAMAGED_IN_A_ROW

    async def add(self, chunk: pb.Chunk) -> None:
        failpoint("link.chunk")
        if not chunk.ListFields():  # A heartbeat: the agent is still preparing the trace.
            self.heard_at, self._heartbeats = time.monotonic(), self._heartbeats + 1
            if self._heartbeats > _MAX_HEARTBEATS_PER_S * (1 + self.heard_at - self._began_at):
                raise DamagedChunkError("it is a flood of empty chunks")
            return
        # Aligning a trace adds only a few bytes to each line, so it cannot grow fourfold.
        announced_bytes = self.order.kineto_bytes or self.order.size_bytes
        max_bytes = min(MAX_MESSAGE_BYTES, 4 * announced_bytes + 4096)
        if chunk.total_bytes > max_bytes or self._total_bytes not in (None, chunk.total_bytes):
            raise DamagedChunkError("it is not the size that was announced")
        if chunk.position != self.position:
            raise DamagedChunkError("a chunk is out of place")
        self.position += await in_thread(self._write, chunk)
        self._total_bytes, self.heard_at, self._damaged = chunk.total_bytes, time.monotonic(), 0
        self._progress(min(self.position, self.order.size_bytes))

    def _write(self, chunk: pb.Chunk) -> int:
        block = unpack_chunk(chunk)
        if (end := chunk.position + len(block)) > chunk.total_bytes:
            raise DamagedChunkError("it runs past its announced size")
        view = memoryview(block)
        starts = range(0, len(block), _WRITE_BYTES)
        self._output.writelines(view[at : at + _WRITE_BYTES] for at in starts)
        if (unwritten := end - self._writeback_position) >= _WRITEBACK_BYTES:
            start_writeback(self._output, self._writeback_position, unwritten)
            self._writeback_position += unwritten
        return len(block)
