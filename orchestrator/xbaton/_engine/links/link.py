"""What the driver asks of a host, whichever kind it is."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, Protocol

import grpc

from xbaton._clock import SteadyClock
from xbaton._engine.links.pauses import Pauses
from xbaton._session.events import Fetch, HostEvent, Prepared
from xbaton_core.clock.probing import Prober
from xbaton_core.clock.window import Window
from xbaton_core.early_end import EarlyEnd
from xbaton_core.rpc.security import Security
from xbaton_protos.profiler_pb2 import ProfileOptions
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES

_MAX_REPLIES_AT_ONCE = 4


@dataclass(frozen=True, slots=True)
class ConnectionSettings:
    """How to reach hosts."""

    security: Security = field(default_factory=Security)
    tls_server_name: str | None = None
    use_proxy: bool = False
    timeout_s: float = 10
    """A host that answers nothing for this long is given up."""
    memory_budget_bytes: int = 4 * 2**30
    """For the replies of bare servers, each of which arrives as one message."""
    withhold_token_from: frozenset[str] = frozenset()
    """Addresses that are captured without the agents' token."""

    def __post_init__(self) -> None:
        self.security.channel_credentials()  # Refuses files that do not go together.

    @property
    def channel_options(self) -> dict[str, int | str]:
        options: dict[str, int | str] = {"grpc.enable_http_proxy": int(self.use_proxy)}
        if self.tls_server_name:
            options["grpc.ssl_target_name_override"] = self.tls_server_name
        return options


@dataclass(frozen=True, slots=True)
class WarmAgent:
    """A connection that outlives sessions, and what was last learnt over it."""

    channel: grpc.aio.Channel
    seen: Prepared
    clock: SteadyClock
    """What the reading was taken against."""


class Shared:
    """What the links of one session have in common."""

    def __init__(
        self,
        session_id: str,
        reach: ConnectionSettings,
        clock: SteadyClock,
        hosts: int,
        warm: Mapping[str, WarmAgent] | None = None,
    ) -> None:
        self.hosts = hosts
        self.may_skip_asking = False
        """Whether what the daemon has tracked will do, instead of a call to each agent."""
        self.warm = warm or {}
        self.session_id = session_id
        self.reach = reach
        self.clock = clock
        self.pauses = Pauses()
        self.prober = Prober(clock.now_ns)
        at_once = min(hosts, _MAX_REPLIES_AT_ONCE)
        self.reply_slots = asyncio.Semaphore(at_once)
        self.max_reply_bytes = min(MAX_MESSAGE_BYTES, reach.memory_budget_bytes // at_once)


@dataclass(frozen=True, slots=True)
class Order:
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
    """An earlier coordinator gave the order already."""
    steps: range
    budget_bytes: int
    early_end: EarlyEnd


class Link(Protocol):
    """Each method raises CaptureError for a fault of the host or of the way to it."""

    async def prepare(self) -> Prepared: ...

    async def record(self, order: Order, post: Callable[[HostEvent], None]) -> None:
        """Post WindowClosed once, and Reported until every source is ready or has failed."""

    async def fetch(self, order: Fetch, output: BinaryIO, progress: Callable[[int], None]) -> None:
        """Write a ready source's corrected trace, telling `progress` how many bytes are done.

        With `kineto_bytes`, that trace is PyTorch's own.
        """

    async def acknowledge(self, keys: Sequence[str]) -> None:
        """Let the host free these sources' traces."""

    async def aclose(self) -> None: ...
