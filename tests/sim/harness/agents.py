"""Hosts in memory, and the links to them. Their traces are tiny, but real XSpaces."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.traces import make_trace
from xbaton._model.manifest import HostKind
from xbaton._session.events import Prepared, Reported, SourceUpdate, WindowClosed
from xbaton_core.clock.offsets import Reading
from xbaton_core.failpoints import failpoint
from xbaton_core.status import CaptureError, Status
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.pieces import write_pieces
from xbaton_xspace._format.rewrite import Alignment, aligned
from xbaton_xspace._format.wire import MemoryData

_KEY = "job"
_ROUND_TRIP_S = 0.001


@dataclass
class Recording:
    """Its instants are on the monotonic clock, and it goes on whatever happens to the daemon."""

    start_ns: int
    stop_ns: int
    is_freed: bool = False


@dataclass
class Host:
    """An agent with one job, or a bare profiler server. Change its fields at any time."""

    name: str
    kind: HostKind = HostKind.AGENT
    is_up: bool = True
    holds_export: bool = False
    """While set, the job does not finish exporting its trace."""
    recordings: dict[str, Recording] = field(default_factory=dict)
    """By session id."""

    @property
    def address(self):
        return f"{self.name}:7000"

    @property
    def spooled(self):
        """The ids of the sessions whose traces the agent still holds."""
        return [key for key, recording in self.recordings.items() if not recording.is_freed]


class ServerLink:
    """A link that, unlike an agent's, cannot be tracked. It has the real links' failpoints."""

    def __init__(self, host, shared, time, process):
        self._host, self._time, self._process = host, time, process
        self._session_id, self._clock = shared.session_id, shared.clock

    async def prepare(self):
        failpoint("link.prepare")
        return await self._describe()

    async def record(self, order, post):
        failpoint("link.arm")
        await self._call()
        recording = self._arm(order)
        failpoint("link.armed")
        await order.window.wait_until(recording.stop_ns)
        await self._call()
        recording.stop_ns = max(recording.start_ns, min(recording.stop_ns, self._time.monotonic_ns))
        post(WindowClosed(self._host.address, self._read_clock()))
        while self._host.holds_export:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        start_ns, stop_ns = self._span_ns()
        size_bytes = len(self._trace())
        news = SourceUpdate(
            _KEY, status=Status.OK, size_bytes=size_bytes, start_ns=start_ns, stop_ns=stop_ns
        )
        post(Reported(self._host.address, (news,), finished=True))

    async def fetch(self, order, output, progress):
        await self._call()
        failpoint("link.chunk")
        if self._host.recordings[self._session_id].is_freed:
            raise CaptureError(Status.LOST, "the agent has freed that trace")
        data = MemoryData(self._trace())
        alignment = Alignment(order.offset_ns, order.bound_ns, order.origin_ns)
        write_pieces(data, aligned(read_outline(data), alignment), output)
        progress(order.size_bytes)

    async def acknowledge(self, keys):
        with suppress(CaptureError):
            await self._call()
            if _KEY in keys:
                self._host.recordings[self._session_id].is_freed = True

    async def aclose(self):
        pass

    async def _call(self):
        await asyncio.sleep(_ROUND_TRIP_S)
        if not (self._host.is_up and self._process.is_alive):
            raise CaptureError(Status.UNREACHABLE, "cannot connect (connection refused)")

    def _arm(self, order):
        """As with a real agent, the call can be repeated, and a busy job refuses another."""
        recordings, now_ns = self._host.recordings, self._time.monotonic_ns
        if known := recordings.get(self._session_id):
            if order.resumed:
                return known
            raise AssertionError("a host was armed twice for one session")
        if order.resumed and now_ns >= order.window.start_ns:
            raise CaptureError(Status.LOST, "the agent does not know this session")
        if any(each.stop_ns > now_ns for each in recordings.values()):
            raise CaptureError(Status.BUSY, "another session is recording there")
        start_ns = max(now_ns, order.window.start_ns)
        return recordings.setdefault(self._session_id, Recording(start_ns, order.window.end_ns))

    async def _describe(self):
        await self._call()
        host, sources = self._host, (SourceUpdate(_KEY),)
        return Prepared(host.address, host.name, host.kind, host.name, self._read_clock(), sources)

    def _read_clock(self):
        """A host's clock is true: it shows what a wall clock that never steps would."""
        now_ns = self._clock.now_ns()
        offset_ns = self._time.true_ns(self._time.monotonic_ns) - now_ns
        return Reading(offset_ns - 1000, offset_ns + 1000, now_ns)

    def _span_ns(self):
        recording = self._host.recordings[self._session_id]
        return self._time.true_ns(recording.start_ns), self._time.true_ns(recording.stop_ns)

    def _trace(self):
        start_ns, stop_ns = self._span_ns()
        space = make_trace(start_ns, host=self._host.name, length_ns=stop_ns - start_ns)
        return space.SerializeToString()


class AgentLink(ServerLink):
    channel = None

    async def identify(self):
        return await self._describe()
