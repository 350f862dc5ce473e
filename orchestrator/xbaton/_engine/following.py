"""Following agents' reports on their processes, for `xbaton top` and for the daemon.

A report stays in its wire form until somebody asks for a table, so that following is cheap.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from xbaton._clock import SteadyClock
from xbaton._engine.links.link import Link, TrackableLink
from xbaton._model.ranks import RankStatus, RankTable, UnwatchedHost, odd_ones_first
from xbaton._session.timing import MS, S
from xbaton_core.problems import Code, Problem, relayed
from xbaton_core.status import CaptureError, Status, failure
from xbaton_core.text import file_safe, printable
from xbaton_protos.agent_pb2 import FollowRequest, HostStatus, ProcessStatus

_MAX_ENTRIES = 8192
_MAX_REPORT_BYTES = 2**20
_MAX_TEXT_LENGTH, _MAX_WORD_LENGTH = 200, 30
_MIN_GAP_NS = 10 * MS
_RETRY_S = 1
_RETRY_WITHOUT_HISTORY_S = 30
_NOT_YET = relayed("it has not reported yet")


@dataclass(slots=True)
class HostFeed:
    """The latest report of one host's agent."""

    address: str
    name: str | None = None
    status: HostStatus = field(default_factory=HostStatus)
    received_ns: int = 0
    error: Problem | None = _NOT_YET
    """Why the host is not watched. `status` is then out of date."""
    every_ms: int = 0
    """The longest time between two reports."""

    @property
    def is_awaited(self) -> bool:
        return self.error is _NOT_YET

    @property
    def processes(self) -> Sequence[ProcessStatus]:
        return () if self.error else self.status.processes

    async def follow(
        self, link: Link, request: FollowRequest, clock: SteadyClock, on_report: Callable[[], None]
    ) -> CaptureError:
        """Keep the latest report until the stream ends, and return why it ended."""
        if not isinstance(link, TrackableLink):
            return failure(Code.SERVER_WITHOUT_HISTORY, Status.EMPTY)
        self.every_ms = request.every_ms
        try:
            async with aclosing(link.follow(request)) as reports:
                async for status in reports:
                    last_ns = self.received_ns
                    self._take(status, clock.now_ns())
                    on_report()
                    if self.received_ns - last_ns < 2 * _MIN_GAP_NS:
                        await asyncio.sleep(_MIN_GAP_NS / S)  # A broken agent could fill the loop.
        except CaptureError as error:
            return error
        return CaptureError(Status.UNREACHABLE, "its agent has exited")

    def _take(self, status: HostStatus, now_ns: int) -> None:
        entries = len(status.processes) + len(status.incidents)
        if entries > _MAX_ENTRIES or status.ByteSize() > _MAX_REPORT_BYTES:
            raise CaptureError(Status.FAILED, "its agent's reports are too large; restart it")
        self.status, self.received_ns, self.error = status, now_ns, None
        self.name = safe_text(status.name) or self.name


def follow_request(host_count: int, *, diagnoses: bool = False) -> FollowRequest:
    """Ask for a report each second or, among many hosts, for about 200 a second in all."""
    return FollowRequest(every_ms=min(5000, max(1000, 5 * host_count)), diagnoses=diagnoses)


def retry_pause_s(error: CaptureError) -> float:
    return _RETRY_WITHOUT_HISTORY_S if error.status is Status.EMPTY else _RETRY_S


def steps_per_second(process: ProcessStatus) -> float:
    return max(0, process.steps_per_second) if math.isfinite(process.steps_per_second) else 0


def rank_table(
    feeds: Sequence[HostFeed], warnings: Sequence[str], *, for_daemon: bool
) -> RankTable:
    """List the hosts' processes under the names that a manifest would give them."""
    watched = [feed for feed in feeds if not feed.error]
    ranks = [
        _rank_status(process, host, feed.address)
        for feed, host in zip(watched, host_names(watched), strict=True)
        for process in feed.processes
    ]
    times_ns = [feed.received_ns for feed in watched] or [0]
    unwatched = [
        UnwatchedHost(address=feed.address, name=feed.name, error=text)
        for feed in feeds
        if (text := feed.error and feed.error.worded(for_daemon=for_daemon))
    ]
    spread_ms = (max(times_ns) - min(times_ns)) / MS + 100  # Reports also take time to arrive.
    ranks = odd_ones_first(ranks, spread_ms)
    return RankTable(ranks=ranks, unwatched=unwatched, warnings=list(warnings))


def host_names(feeds: Sequence[HostFeed]) -> list[str]:
    """Hosts that share a name are told apart by their ports."""
    uses = Counter((feed.name or "").casefold() for feed in feeds)
    names = [feed.name or feed.address for feed in feeds]
    return [
        f"{name}-{feed.address.rpartition(':')[2]}" if uses[name.casefold()] > 1 else name
        for feed, name in zip(feeds, names, strict=True)
    ]


def source_name(host: str, suffix: str) -> str:
    return file_safe(f"{host}-{suffix[:_MAX_TEXT_LENGTH]}" if suffix else host)


def safe_text(text: str) -> str:
    """Make an agent's text fit to show. A long one ends with "...", after a word if possible."""
    if len(text) <= _MAX_TEXT_LENGTH:
        return printable(text)
    kept = printable(text[: _MAX_TEXT_LENGTH - len("...")])
    words, _, rest = kept.rpartition(" ")
    return f"{words if words and len(rest) <= _MAX_WORD_LENGTH else kept}..."


def _rank_status(process: ProcessStatus, host: str, address: str) -> RankStatus:
    has = process.HasField
    return RankStatus(
        source=source_name(host, process.suffix),
        address=address,
        rank=process.rank if has("rank") else None,
        pid=process.pid,
        state=safe_text(process.state[:20]),
        is_waiting=process.is_waiting,
        detail=safe_text(process.detail),
        step=process.step,
        step_age_ms=process.step_age_ns / MS,
        step_ms=process.step_ns / MS or None,
        steps_per_second=steps_per_second(process),
        memory_bytes=process.memory_bytes,
        gpu_percent=process.gpu_percent if has("gpu_percent") else None,
        gpu_memory_bytes=process.gpu_memory_bytes if has("gpu_memory_bytes") else None,
    )
