"""Receiving the summaries of one agent's traces, part by part."""

import time
from collections.abc import Awaitable, Callable

from xbaton._engine.links.agent_replies import contents_of
from xbaton._session.events import Contents, Summarise
from xbaton_core.failpoints import failpoint
from xbaton_core.problems import Code, Problem, relayed
from xbaton_core.status import failure
from xbaton_core.summary_version import SUMMARY_VERSION
from xbaton_core.text import printable
from xbaton_protos import agent_pb2 as pb

_MAX_PENDING_BYTES = 64 * 2**20
_MAX_HEARTBEATS_PER_S = 50


class SummaryDownload:
    """Keeps what has arrived whole, so that a second call asks only for the rest."""

    def __init__(
        self, order: Summarise, save: Callable[[dict[str, bytes]], Awaitable[None]]
    ) -> None:
        self.results: dict[str, Contents | Problem] = {}
        self.heard_at = self._began_at = time.monotonic()
        self._order = order
        self._save = save
        self._awaited = {trace.key: trace for trace in order.traces}
        self._pending = bytearray()
        self._heartbeats = 0

    @property
    def is_complete(self) -> bool:
        return not self._awaited

    def request(self, session_id: str, wait_ms: int) -> pb.SummariseRequest:
        order, self._pending = self._order, bytearray()
        return pb.SummariseRequest(
            session_id=session_id,
            version=SUMMARY_VERSION,
            sources=[
                pb.SourceToSummarise(key=trace.key, name=trace.name, stop_ns=trace.stop_ns)
                for trace in self._awaited.values()
            ],
            clock_offset_ns=order.offset_ns,
            clock_bound_ns=order.bound_ns,
            origin_ns=order.origin_ns,
            session_sources=order.session_sources,
            wait_ms=wait_ms,
        )

    async def add(self, reply: object) -> None:
        failpoint("link.summary")
        self.heard_at = time.monotonic()
        if not isinstance(reply, pb.SummariseReply) or (not reply.parts and self._is_flooded()):
            raise failure(Code.SUMMARY_UNEXPECTED)
        whole: dict[str, bytes] = {}
        results: dict[str, Contents | Problem] = {}
        for part in reply.parts:
            self._pending += part.data
            is_empty = not (part.data or part.failure)
            if part.source not in self._awaited or is_empty or self._pending[_MAX_PENDING_BYTES:]:
                raise failure(Code.SUMMARY_UNEXPECTED)
            if part.failure:
                results[part.source] = relayed(printable(part.failure))
            elif part.HasField("contents"):
                results[part.source] = contents_of(part.contents)
                whole[self._awaited[part.source].name] = bytes(self._pending)
            if part.source in results:
                self._pending.clear()
        if whole:
            await self._save(whole)
        self.results |= results
        self._awaited = {key: each for key, each in self._awaited.items() if key not in results}

    def fail_rest(self, cause: Problem) -> None:
        self.results |= dict.fromkeys(self._awaited, cause)

    def _is_flooded(self) -> bool:
        self._heartbeats += 1
        return self._heartbeats > _MAX_HEARTBEATS_PER_S * (1 + self.heard_at - self._began_at)
