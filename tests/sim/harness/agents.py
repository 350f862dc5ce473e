"""Hosts in memory, and the links to them. Their traces are tiny, but real XSpaces."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import uuid4

from tests.support.clocks import Path
from tests.support.traces import make_trace
from xbaton._daemon.wakeup import Wakeup
from xbaton._model.manifest import HostKind
from xbaton._session.events import Contents, Prepared, Reported, SourceUpdate, WindowClosed
from xbaton_core.clock.offsets import Reading
from xbaton_core.failpoints import failpoint
from xbaton_core.problems import Code, relayed
from xbaton_core.status import CaptureError, Status, failure
from xbaton_protos import agent_pb2 as pb
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.pieces import write_pieces
from xbaton_xspace._format.rewrite import Alignment, aligned
from xbaton_xspace._format.wire import MemoryData

_KEY = "job"
_ROUND_TRIP_S = 0.001
_REPORTED_FOR_NS = 300 * 10**9


@dataclass
class Recording:
    """Its instants are on the monotonic clock, and it goes on whatever happens to the daemon."""

    start_ns: int
    stop_ns: int
    is_freed: bool = False
    is_diagnosis: bool = False
    steps: range = range(0)


@dataclass
class Incident:
    """What an agent has noticed in one process. Its start is on the monotonic clock."""

    kind: str
    began_ns: int
    length_ns: int | None = None
    id: str = field(default_factory=lambda: uuid4().hex)


@dataclass
class Host:
    """An agent with one job, or a bare profiler server. Change its fields at any time."""

    name: str
    kind: HostKind = HostKind.AGENT
    is_up: bool = True
    holds_export: bool = False
    """While set, the job does not finish exporting its trace."""
    holds_transfer: bool = False
    claimed_bytes: int = 0
    """If not 0, the size that it reports for its trace."""
    recordings: dict[str, Recording] = field(default_factory=dict)
    """By session id."""
    has_history: bool = True
    step_ms: float = 100
    counted: tuple[int, int] | None = None
    """A step, and when it began on the monotonic clock. Without it, the job numbers no steps."""
    state: str | None = "running"
    """What its reports say of the job, or None if it has none."""
    incidents: list[Incident] = field(default_factory=list)
    followers: dict[asyncio.Event, pb.FollowRequest] = field(default_factory=dict)
    path: Path | None = None
    """To its clock. With one, the agent is new enough to be tracked by its reports."""
    source_keys: tuple[str, ...] = (_KEY,)
    """Those that its reports list."""
    checks: int = 0
    authorizations: set[str | None] = field(default_factory=set)
    """Every header that it was sent."""

    def report_now(self):
        for wakeup in self.followers:
            wakeup.set()

    def step_at(self, now_ns):
        step, began_ns = self.counted or (0, now_ns)
        return step + (int((now_ns - began_ns) / self.step_ms / 1e6) * (self.state == "running"))

    def time_of_ns(self, step):
        known, began_ns = self.counted
        return began_ns + round((step - known) * self.step_ms * 1e6)

    def status(self, now_ns):
        status, state = pb.HostStatus(name=self.name), self.state
        for each in self.incidents:
            age_ns, length_ns = now_ns - each.began_ns, each.length_ns
            if length_ns is None or age_ns - length_ns < _REPORTED_FOR_NS:
                status.incidents.add(id=each.id, kind=each.kind, age_ns=age_ns, length_ns=length_ns)
                state = {"hang": "overdue", "died": "died"}.get(each.kind, state)
        pace = {"step_ns": round(self.step_ms * 1e6), "steps_per_second": 1000 / self.step_ms}
        if state:
            status.processes.add(suffix="rank0", state=state, step=self.step_at(now_ns), **pace)
        return status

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
        self._is_diagnosis = bool(shared.since_ms)
        host.authorizations.add(shared.connection.authorization_for(host.address))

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
        size_bytes = self._host.claimed_bytes or len(self._trace())
        news = SourceUpdate(
            _KEY,
            status=Status.OK,
            size_bytes=size_bytes,
            start_ns=start_ns,
            stop_ns=stop_ns,
            steps=recording.steps,
        )
        post(Reported(self._host.address, (news,), finished=True))

    async def fetch(self, order, output, progress):
        await self._call()
        failpoint("link.chunk")
        while self._host.holds_transfer:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        if self._host.recordings[self._session_id].is_freed:
            raise CaptureError(Status.LOST, "the agent has freed that trace")
        data = MemoryData(self._trace())
        alignment = Alignment(order.offset_ns, order.bound_ns, order.origin_ns)
        write_pieces(data, aligned(read_outline(data), alignment), output)
        progress(order.size_bytes)

    async def acknowledge(self, keys, *, rest_is_optional=False):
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
        captures = (each for each in recordings.values() if not each.is_diagnosis)
        if not self._is_diagnosis and any(each.stop_ns > now_ns for each in captures):
            raise CaptureError(Status.BUSY, "another session is recording there")
        start_ns = max(now_ns, order.window.start_ns)
        recording = Recording(start_ns, order.window.end_ns, is_diagnosis=self._is_diagnosis)
        if steps := order.steps:
            recording = Recording(
                *map(self._host.time_of_ns, (steps.start, steps.stop)), steps=steps
            )
            assert recording.start_ns > now_ns, "a host was armed after its first step"
        return recordings.setdefault(self._session_id, recording)

    async def _describe(self):
        await self._call()
        host, step = self._host, self._host.step_at(self._time.monotonic_ns)
        sources = (SourceUpdate(_KEY, step=step, step_ns=round(host.step_ms * 1e6) if step else 0),)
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
        self._host.checks += 1
        return await self._describe()

    def probe_stream(self):
        return self._host.path

    async def summarise(self, order, save):
        await self._call()
        failpoint("link.summary")
        if self._host.recordings[self._session_id].is_freed:
            return {_KEY: relayed("the agent has freed that trace")}
        await save({trace.name: b"a summary" for trace in order.traces})
        return {_KEY: Contents(1, 0)}

    async def follow(self, request):
        await self._call()
        if not self._host.has_history:
            raise failure(Code.AGENT_WITHOUT_HISTORY, Status.EMPTY)
        self._host.followers[wakeup := Wakeup()] = request
        try:
            while self._host.is_up:
                yield self._report(request)
                await wakeup.sleep(request.every_ms / 1000)
        finally:
            del self._host.followers[wakeup]

    def _report(self, request):
        host, now_ns = self._host, self._time.monotonic_ns
        status = host.status(now_ns)
        if host.path and request.track_every_ms:
            stamp, identity = host.path.machine.stamp(now_ns), status.identity
            status.clock.raw_ns, status.clock.now_ns = stamp.raw_ns, stamp.shown_ns
            identity.protocol, identity.name, identity.instance = 1, host.name, host.name
            identity.sources.extend(pb.SourceReport(key=key) for key in host.source_keys)
        return status
