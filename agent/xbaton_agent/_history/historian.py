"""Watching all of a host's workers, and keeping their histories after they have ended."""

import asyncio
import random
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xbaton_agent._attach.hook_socket import HookSocket
from xbaton_agent._attach.names import descends_from_worker, full_suffix, suffixes
from xbaton_agent._attach.process import AttachedProcess, ProcessInfo
from xbaton_agent._history.devices import DeviceWatch
from xbaton_agent._history.exits import OomKills
from xbaton_agent._history.logs.clocks import ClockLog
from xbaton_agent._history.logs.incident import Incident
from xbaton_agent._history.logs.step_grid import recent_steps
from xbaton_agent._history.logs.steps import S
from xbaton_agent._history.watched import WatchedProcess
from xbaton_agent._hook import wire
from xbaton_core.history.endings import is_normal
from xbaton_core.logs import log
from xbaton_core.tasks import with_helpers
from xbaton_protos.agent_pb2 import HostStatus, StepGrid

TICK_S, CALM_TICK_S = 0.25, 0.5

_SLOW_CHECKS_NS = 5 * S
_REPORT_ENDED_NS = 300 * S
# A job that crashes in a loop, or starts many short workers, must not fill the agent's memory.
_MAX_LIVE, _MAX_ENDED, _MAX_CANDIDATES = 256, 24, 64
# Ranks on other hosts may take this much longer over a capture, and ours wait for them.
_AFTER_CAPTURE_NS = 3 * S


class Historian:
    def __init__(self, hooks: HookSocket, keep_ns: int) -> None:
        self.keep_ns, self.began_ns = keep_ns, time.monotonic_ns()
        self.hooks = hooks
        self.clocks, self.devices = ClockLog(keep_ns), DeviceWatch(keep_ns)
        self.watched: list[WatchedProcess] = []
        self._is_capturing = False
        self._oom_kills = OomKills()
        self._tasks: set[asyncio.Task[Any]] = set()
        self.news = asyncio.Event()
        """Set, and replaced, when an incident begins or ends."""
        self._announced: set[tuple[str, int | None]] = set()
        self._captured_ns = self._checked_ns = -_SLOW_CHECKS_NS
        hooks.detach_listeners.append(self._adopt)  # A worker may die between two ticks.

    async def run(self) -> None:
        try:
            await with_helpers(self._keep_ticking(), self.devices.log.run())
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for each in self.watched:
                each.close()

    def tick(self) -> None:
        now_ns = time.monotonic_ns()
        self._captured_ns = now_ns if self._is_capturing else self._captured_ns
        for process in self.hooks.processes:
            self._adopt(process)
        live = sum(not each.log.ending for each in self.watched)
        for each in self.watched:
            each.log.is_captured = now_ns - self._captured_ns < _AFTER_CAPTURE_NS
            each.tick(now_ns, self._oom_kills, live)
        if now_ns - self._checked_ns >= _SLOW_CHECKS_NS:
            self._checked_ns = now_ns
            self._forget(now_ns)
            if self.watched:
                self._oom_kills.are_recent()
            self.devices.check([each for each in self.watched if not each.log.ending], now_ns)
        self._announce()

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Meanwhile a capture slows the job, which is not to be held against it."""
        self._is_capturing = True
        try:
            yield
        finally:
            self._is_capturing, self._captured_ns = False, time.monotonic_ns()

    def watch(self, process: AttachedProcess, info: ProcessInfo) -> WatchedProcess:
        return WatchedProcess(process, info, self.keep_ns, self._spawn)

    def named(
        self, since_ns: int, more: Sequence[WatchedProcess] = ()
    ) -> dict[WatchedProcess, str]:
        """The processes that ran after an instant, each with its suffix, in order of rank."""
        everyone = [w for w in self.watched if not w.log.ending or w.log.ending.at_ns >= since_ns]
        everyone = sorted([*everyone, *more], key=lambda w: (w.info.rank or 0, w.log.began_ns))
        latest = [each for each in everyone if not _is_replaced(each, everyone)]
        names = dict(zip(latest, suffixes([each.info for each in latest]), strict=True))
        return {each: names.get(each, full_suffix(each.info)) for each in everyone}

    def latest(self) -> list[WatchedProcess]:
        """The processes that run, and those that have ended with none to take their place."""
        return [each for each in self.watched if not _is_replaced(each, self.watched)]

    async def wait_for_ending(self, process: WatchedProcess) -> None:
        """If a process has just disconnected, wait until it is known why."""
        while process.is_ending and process in self.watched:
            await asyncio.sleep(TICK_S / 10)
            process.tick(time.monotonic_ns(), self._oom_kills)

    def last_trouble_ns(self) -> int:
        """When a process last ended abnormally, or an incident began that goes on; or 0."""
        logs = [each.log for each in self.watched]
        ends_ns = [log.ending.at_ns for log in logs if log.ending and not is_normal(log.ending)]
        open_ns = [i.start_ns for log in logs for i in log.incidents if i.end_ns is None]
        return max([*ends_ns, *open_ns], default=0)

    def without_history(self) -> list[tuple[AttachedProcess, ProcessInfo]]:
        """The workers whose hooks keep none."""
        described = ((each, each.description) for each in self.hooks.processes)
        workers = [(each, info) for each, info in described if info and info.role == wire.WORKER]
        return [(each, info) for each, info in workers if info.began_ns is None]

    def candidates(self) -> list[tuple[AttachedProcess, ProcessInfo]]:
        """The processes that may be workers, but have yet to show it, as in a rendezvous."""
        live = [each.info for each in self.watched if not each.log.ending]
        described = {each: each.description for each in self.hooks.processes if each.description}
        taken, chosen = {info.rank for info in live}, []
        for process, info in described.items():
            is_candidate = info.began_ns and info.role != wire.HELPER and not process.is_watched
            is_needed = not live or (info.rank is not None and info.rank not in taken)
            if is_candidate and is_needed and not descends_from_worker(info, described.values()):
                chosen.append((process, info))
                taken.add(info.rank)
        return chosen[:_MAX_CANDIDATES]

    def status(self) -> HostStatus:
        now_ns, status = time.monotonic_ns(), HostStatus()
        named = self.named(now_ns - _REPORT_ENDED_NS)
        for each, suffix in named.items():
            if not _is_replaced(each, self.watched):
                added = status.processes.add(suffix=suffix, **_identity(each.info))
                each.log.fill_status(added, each.info.folder, now_ns)
                if each.info.held_at and not each.log.ending:
                    added.state, added.step = "held", each.info.held_at
                if not each.log.ending and (use := self.devices.use_by(each)):
                    added.gpu_percent, added.gpu_memory_bytes = use
        infos = [info for _, info in self.without_history()]
        for info, suffix in zip(infos, suffixes(infos), strict=True):
            status.processes.add(suffix=suffix, state="no_history", **_identity(info))
        for _, info in self.candidates():
            status.processes.add(suffix=full_suffix(info), state="starting", **_identity(info))
        subjects = [(suffix, it) for each, suffix in named.items() for it in each.log.incidents]
        for subject, incident in [*subjects, *self.devices.incidents()]:
            start_ns, end_ns = incident.start_ns, incident.end_ns
            if end_ns is None or now_ns - end_ns < _REPORT_ENDED_NS:
                status.incidents.add(
                    id=incident.id,
                    kind=incident.kind,
                    subject=subject,
                    age_ns=max(0, now_ns - start_ns),
                    length_ns=end_ns and max(0, end_ns - start_ns),
                    detail=incident.detail,
                )
        return status

    def add_recent_steps(self, status: HostStatus, grid: StepGrid) -> None:
        named = self.named(time.monotonic_ns() - _REPORT_ENDED_NS)
        logs = {(suffix, each.info.pid): each.log.steps for each, suffix in named.items()}
        for process in status.processes:
            if (steps := logs.get((process.suffix, process.pid))) and steps.last:
                process.recent_steps = recent_steps(steps, grid)

    def wake_followers(self) -> None:
        self.news.set()
        self.news = asyncio.Event()

    async def _keep_ticking(self) -> None:
        while True:
            try:
                self.tick()
            except Exception:  # Captures do not need the history, so the agent goes on.
                log.exception("The history could not be brought up to date.")
                await asyncio.sleep(_SLOW_CHECKS_NS / S)
            now_ns = time.monotonic_ns()
            is_urgent = any(each.log.needs_attention(now_ns) for each in self.watched)
            # At even intervals, samples could meet the same part of a job's step each time.
            await asyncio.sleep((TICK_S if is_urgent else CALM_TICK_S) * random.uniform(0.7, 1.3))

    def _adopt(self, process: AttachedProcess) -> None:
        info = process.description
        if process.is_watched or not (info and info.began_ns and info.role == wire.WORKER):
            return
        process.is_watched = True
        for each in self.watched:
            if (each.info.pid, each.info.began_ns) == (info.pid, info.began_ns):
                each.reconnect(process)
                return
        if sum(not each.log.ending for each in self.watched) < _MAX_LIVE:
            self.watched.append(self.watch(process, info))
        else:
            process.is_watched = False

    def _forget(self, now_ns: int) -> None:
        """Drop the histories that have expired. Of too many, keep those with incidents."""
        ends_ns = {each: each.log.ending.at_ns for each in self.watched if each.log.ending}
        ended = sorted(ends_ns, key=lambda each: (bool(each.log.incidents), ends_ns[each]))
        for each in ended:
            if each in ended[:-_MAX_ENDED] or ends_ns[each] < now_ns - self.keep_ns:
                each.close()
                self.watched.remove(each)

    def _incidents(self) -> Iterator[tuple[str, Incident]]:
        for each in self.watched:
            yield from ((f"pid {each.info.pid}", incident) for incident in each.log.incidents)
        yield from self.devices.incidents()

    def _announce(self) -> None:
        present = {(each.id, each.end_ns): (subject, each) for subject, each in self._incidents()}
        for key in present.keys() - self._announced:
            subject, incident = present[key]
            is_over = incident.end_ns is not None
            log.warning("Noticed an incident.", kind=incident.kind, of=subject, is_over=is_over)
            self.wake_followers()
        self._announced = set(present)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work, name="look"))
        task.add_done_callback(self._tasks.discard)
        return task


def _is_replaced(process: WatchedProcess, others: Sequence[WatchedProcess]) -> bool:
    """Whether the process has ended, and another has since begun with its rank."""
    ending, rank = process.log.ending, process.info.rank
    return ending is not None and any(
        each.info.rank == rank and each.log.began_ns > ending.at_ns for each in others
    )


def _identity(info: ProcessInfo) -> dict[str, Any]:
    return {"rank": info.rank, "world_size": info.world_size, "pid": info.pid}
