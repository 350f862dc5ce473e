"""Asking agents for their latest steps, but only while somebody looks at them.

Steps would make every report ten times as large, so they are asked for apart. A viewer never waits
for the agents: it gets the last map, and causes the next to be read if that is due. So any number
of viewers cost the agents as much as one. Agents answer from memory, and do not touch the job.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from xbaton._daemon.context import Context
from xbaton._daemon.fleet.hosts import Hosts
from xbaton._daemon.fleet.tracker import Turns
from xbaton._daemon.live.heat_map import COLUMNS, choose_grid, heat_map
from xbaton._daemon.live.model import HeatMap
from xbaton._engine.following import HostFeed
from xbaton._session.timing import MS, S
from xbaton_core.status import CaptureError
from xbaton_core.tasks import in_thread, map_concurrently
from xbaton_protos.agent_pb2 import FollowRequest, HostStatus, StepGrid

# The gap between two hosts, over all groups.
_GAP_S = 0.005
_AT_ONCE, _TIMEOUT_S = 16, 3
# After a reading comes a pause of this many times its length.
_MIN_PAUSE_NS, _PAUSE_FACTOR = 3 * S // 2, 2
# A map that has been due for this long is from an earlier visit.
_MAX_OVERDUE_NS = 15 * S
# Reading would load the daemon while it arms hosts and measures their clocks.
_RECORDING = "the agents are not asked for steps during a capture"


@dataclass(slots=True)
class _Reading:
    latest: HeatMap
    due_ns: int
    """When the next reading may begin, or when the one under way can end at the earliest."""
    is_under_way: bool = False


class HeatReader:
    def __init__(self, context: Context, hosts: Hosts, is_capturing: Callable[[str], bool]) -> None:
        self._context, self._hosts, self._is_capturing = context, hosts, is_capturing
        self._now_ns = context.clock.monotonic_ns
        self._readings: dict[str, _Reading] = {}
        self._wanted: asyncio.Queue[tuple[_Reading, list[HostFeed]]] = asyncio.Queue()
        self._turns = Turns()

    async def latest(self, group: str) -> HeatMap:
        """Return the last map of a group that we watch, and start on the next if that is due."""
        self._forget_unseen()
        blank = _Reading(HeatMap(columns=COLUMNS), self._now_ns())
        reading = self._readings.setdefault(group, blank)
        if not reading.is_under_way and self._now_ns() >= reading.due_ns:
            self._begin(reading, self._hosts.feeds.snapshot(group))
        ask_again_ms = max(0, reading.due_ns - self._now_ns()) // MS
        return reading.latest.model_copy(update={"ask_again_ms": ask_again_ms})

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._update(*await self._wanted.get()), name="heat map")

    def _forget_unseen(self) -> None:
        self._readings = {
            group: reading
            for group, reading in self._readings.items()
            if reading.is_under_way or self._now_ns() < reading.due_ns + _MAX_OVERDUE_NS
        }

    def _begin(self, reading: _Reading, feeds: Sequence[HostFeed]) -> None:
        feeds = [feed for feed in feeds if not feed.error]
        if any(self._is_capturing(feed.address) for feed in feeds):
            reading.latest.put_off, reading.due_ns = _RECORDING, self._now_ns() + _MIN_PAUSE_NS
            return
        reading.is_under_way, reading.due_ns = True, self._now_ns() + round(len(feeds) * _GAP_S * S)
        self._wanted.put_nowait((reading, feeds))

    async def _update(self, reading: _Reading, feeds: Sequence[HostFeed]) -> None:
        began_ns = self._now_ns()
        reading.latest = await self._read(feeds) or reading.latest
        pause_ns = max(_MIN_PAUSE_NS, _PAUSE_FACTOR * (self._now_ns() - began_ns))
        reading.due_ns, reading.is_under_way = self._now_ns() + pause_ns, False

    async def _read(self, feeds: Sequence[HostFeed]) -> HeatMap | None:
        """Return None if a capture has begun meanwhile, or if we stalled and missed answers."""
        pulse, began_ns = self._hosts.feeds.pulse, self._hosts.feeds.clock.now_ns()
        read_ns, answers = self._context.clock.now_ns(), dict[str, HostStatus | str]()
        if not (grid := await in_thread(choose_grid, feeds)):
            return HeatMap(read_ns=read_ns, columns=COLUMNS)

        async def ask(address: str) -> None:
            async with self._turns.take(_GAP_S):
                if not self._is_capturing(address):
                    answers[address] = await self._ask(address, grid)

        addresses = [feed.address for feed in feeds if feed.processes]
        await map_concurrently(ask, addresses, _AT_ONCE)
        has_gaps = any(isinstance(answer, str) for answer in answers.values())
        if len(answers) < len(addresses) or (has_gaps and pulse.has_stalled_since(began_ns)):
            return None
        return await in_thread(heat_map, feeds, answers, grid, read_ns)

    async def _ask(self, address: str, grid: StepGrid) -> HostStatus | str:
        """Return one report with steps, or why there is none."""
        if not (link := self._hosts.agent_link(address)):
            return "its agent has gone"
        request = FollowRequest(every_ms=60_000, step_grid=grid)
        try:
            async with asyncio.timeout(_TIMEOUT_S), aclosing(link.follow(request)) as reports:
                return await anext(reports, "its agent has exited")
        except TimeoutError:
            return f"its agent did not answer in {_TIMEOUT_S} s"
        except CaptureError as error:
            return error.problem.worded(for_daemon=True)
        except Exception as error:  # noqa: BLE001  A bad host must not end the daemon.
            return f"it could not be asked ({error!r})"
