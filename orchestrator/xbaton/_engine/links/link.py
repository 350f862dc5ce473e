"""The interface through which the driver talks to a host, be it an agent or a bare server."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, Protocol, runtime_checkable

import grpc

from xbaton._clock import SteadyClock
from xbaton._engine.links.freezes import FreezeDetector
from xbaton._engine.links.tracked_clock import ClockStream, TrackedClock
from xbaton._session.events import Contents, Fetch, HostEvent, Prepared, Summarise
from xbaton_core.address import Address
from xbaton_core.clock.probing import Prober
from xbaton_core.clock.steering import SteeringLog
from xbaton_core.clock.window import Window
from xbaton_core.early_end import EarlyEnd
from xbaton_core.problems import Problem
from xbaton_core.rpc.security import Security
from xbaton_core.rpc.tenants import tenant_token
from xbaton_core.tasks import with_helpers
from xbaton_protos.agent_pb2 import FollowRequest, HostStatus
from xbaton_protos.profiler_pb2 import ProfileOptions
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES

_MAX_REPLIES_AT_ONCE = 4
# Probes that only confirm a prediction may overlap, so that a large session takes no longer.
_HOSTS_PER_RAW_PROBE = 200
_NOTE_STEERING_S = 0.1


@dataclass(frozen=True, slots=True)
class ConnectionSettings:
    security: Security = field(default_factory=Security)
    tls_server_name: str | None = None
    use_proxy: bool = False
    timeout_s: float = 10
    """A host that is silent for this long counts as lost."""
    memory_budget_bytes: int = 4 * 2**30
    """For the replies of bare servers, each of which arrives as one message."""
    withhold_token_from: frozenset[str] = frozenset()
    """Addresses that are captured without the agents' token."""
    tenant_key: str | None = field(default=None, repr=False)
    """The key from which each tenant's token is derived."""
    tenant_at: Callable[[str], str | None] = lambda _: None
    """The tenant whose token the agent at an address demands, unless that is the shared one."""

    def __post_init__(self) -> None:
        self.security.channel_credentials()  # Raises if the TLS files do not match.

    def authorization_for(self, address: str) -> str | None:
        """The header to send to an agent. Without a tenant key, all get the shared token."""
        if address in self.withhold_token_from:
            return None
        if self.tenant_key and (tenant := self.tenant_at(address)):
            return f"Bearer {tenant_token(self.tenant_key, tenant)}"
        return self.security.authorization

    @property
    def channel_options(self) -> dict[str, int | str]:
        options: dict[str, int | str] = {"grpc.enable_http_proxy": int(self.use_proxy)}
        if self.tls_server_name:
            options["grpc.ssl_target_name_override"] = self.tls_server_name
        return options


@dataclass(frozen=True, slots=True)
class TrackedAgent:
    """The daemon's open connection to an agent, and its latest news of that agent."""

    channel: grpc.aio.Channel
    seen: Prepared
    clock: SteadyClock
    """The clock against which `seen.clock` was measured."""
    tracked_clock: TrackedClock | None = None
    """None for an agent whose reports have no stamps."""


@dataclass
class LinkContext:
    """The settings, clock and limits that all links of one session use."""

    session_id: str
    connection: ConnectionSettings
    clock: SteadyClock
    hosts: int
    tracked: Mapping[str, TrackedAgent] = field(default_factory=dict)
    may_skip_prepare: bool = False
    """Whether an agent's last check may replace the Prepare call to it."""
    since_ms: int | None = None
    """As in Policy: if set, the session is a diagnosis."""

    def __post_init__(self) -> None:
        self.retried_ns: dict[str, int] = {}
        """By address: when a call last failed and was to be tried again."""
        self.freezes = FreezeDetector()
        self.prober = Prober(self.clock.now_ns)
        raw_ns = self.clock.base.raw_ns
        self.raw_prober = Prober(raw_ns, at_once=1 + self.hosts // _HOSTS_PER_RAW_PROBE)
        self.steering = SteeringLog(self.clock.now_ns, raw_ns)
        at_once = min(self.hosts, _MAX_REPLIES_AT_ONCE)
        self.reply_slots = asyncio.Semaphore(at_once)
        share_bytes = self.connection.memory_budget_bytes // at_once
        self.max_reply_bytes = min(MAX_MESSAGE_BYTES, share_bytes)

    async def watch_own_clock(self) -> None:
        """Notice how this process is frozen and its clock is steered, for as long as a session."""
        await with_helpers(self._note_steering(), self.freezes.watch())

    async def _note_steering(self) -> None:
        while True:
            self.steering.note()
            await asyncio.sleep(_NOTE_STEERING_S)


@dataclass(frozen=True, slots=True)
class RecordOrder:
    """What one host is to record."""

    options: ProfileOptions
    window: Window
    host_start_ns: int
    """The start on the host's own clock."""
    offset_ns: int
    round_trip_ns: int
    leased: bool
    """The window is to end early if the coordinator falls silent."""
    resumed: bool
    """An earlier coordinator has already armed the host."""
    steps: range
    budget_bytes: int
    stack_samples: bool
    early_end: EarlyEnd


class Link(Protocol):
    """Each method raises CaptureError if the host or the connection to it fails."""

    async def prepare(self) -> Prepared: ...

    async def record(self, order: RecordOrder, post: Callable[[HostEvent], None]) -> None:
        """Post WindowClosed once, and Reported until every source is ready or has failed."""

    async def fetch(self, order: Fetch, output: BinaryIO, progress: Callable[[int], None]) -> None:
        """Write a ready source's corrected trace, telling `progress` how many bytes are done.

        If the order has `kineto_bytes`, write PyTorch's own trace instead.
        """

    async def acknowledge(self, keys: Sequence[str], *, rest_is_optional: bool = False) -> None:
        """Let the host free these sources' traces and, if it needs the room, perhaps the rest."""

    async def aclose(self) -> None: ...


@runtime_checkable
class TrackableLink(Link, Protocol):
    """A link to an agent, which unlike a bare server can be checked without touching the job."""

    channel: grpc.aio.Channel

    async def identify(self) -> Prepared: ...

    def probe_stream(self) -> ClockStream: ...

    def follow(self, request: FollowRequest) -> AsyncGenerator[HostStatus, None]:
        """Yield the agent's reports, until it exits. Raise CaptureError if it falls silent."""

    async def summarise(
        self, order: Summarise, save: Callable[[dict[str, bytes]], Awaitable[None]]
    ) -> dict[str, Contents | Problem]:
        """Hand summaries to `save` by their sources' names, and return a result for each key."""


@dataclass(frozen=True, slots=True)
class LinkFactory:
    connect: Callable[[Address, LinkContext], Awaitable[Link]]
    """Finds out what listens at an address, and links to it. Raises CaptureError."""
    to_agent: Callable[[Address, LinkContext], Link]
    """Links to an address that is known to be an agent's."""
    tracked: dict[str, TrackedAgent] = field(default_factory=dict)
    """Connections that sessions can reuse, by address."""
