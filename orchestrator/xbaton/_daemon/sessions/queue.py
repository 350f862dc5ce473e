"""Giving each session its turn on its hosts: first come, first served."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

import structlog

from xbaton import _clock
from xbaton._daemon.context import Alarm, Context
from xbaton._daemon.db.store import Order
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.run import Run
from xbaton._daemon.sessions.summaries import Summariser
from xbaton._engine.links.link import WarmAgent
from xbaton._model.manifest import HostKind, Manifest

log = structlog.get_logger()

_MAX_SLEEP_S = 5.0
# A session's hosts become free one by one, and nothing tells us.
_BLOCKED_SLEEP_S = 0.25
_DRAIN_POLL_S = 0.05
# An analysis or a webhook that takes longer is left to the next daemon.
_LAST_WORDS_S = 2.0


class Queue:
    def __init__(self, context: Context, archive: Archive) -> None:
        self.runs: dict[str, Run] = {}
        """Every session that is not closed, in the order that they came."""
        self.leads = False
        """Otherwise another replica runs the sessions, and there are none here."""
        self.broken: set[str] = set()
        """Sessions that a fault of ours has left open, for the next leader to try."""
        self.is_draining = False
        self.on_closed = Alarm()
        self._context = context
        self._archive = archive
        self._summariser = Summariser(context, archive)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._alarm = Alarm()

    @property
    def waiting(self) -> list[Run]:
        return [run for run in self.runs.values() if run.id not in self._tasks]

    @property
    def capturing(self) -> list[Run]:
        return [self.runs[each] for each in self._tasks if self.runs[each].needs_hosts]

    @property
    def could_hand_over(self) -> bool:
        """Whether another replica could finish all our sessions. A bare server keeps nothing."""
        hosts = (host for run in self.capturing for host in run.manifest().hosts)
        return not any(host.kind is HostKind.SERVER for host in hosts)

    def is_capturing(self, address: str) -> bool:
        return any(address in run.addresses for run in self.capturing)

    def new_run(self, manifest: Manifest) -> Run:
        return Run(manifest.copied(), self._context, self._archive, self._summariser)

    def add(self, manifest: Manifest) -> Run:
        """Queue a session that the database already holds, unless it is queued."""
        if manifest.id not in self.runs:
            self.runs[manifest.id] = self.new_run(manifest)
            self._alarm.ring()
        return self.runs[manifest.id]

    def clear(self) -> None:
        """Forget everything once `run` is cancelled, since another replica leads now."""
        self.leads, self.runs, self.broken, self._tasks = False, {}, set(), {}

    def stop(self, session_id: str, *, abandon: bool = False) -> None:
        """End a session's window, or cancel it if it has not started. Otherwise do nothing."""
        if run := self.runs.get(session_id):
            run.stop(abandon=abandon)
            self._alarm.ring()

    def skip_analysis(self, session_id: str) -> None:
        """Have an ended session closed without waiting for its analysis."""
        if (run := self.runs.get(session_id)) and run.ended.is_set():
            run.analysis_is_unwanted.set()

    def obey(self, orders: Mapping[str, Order]) -> None:
        """Do what another replica, or an earlier daemon, was asked to do with these sessions."""
        for session_id, order in orders.items():
            if order is Order.SKIP_ANALYSIS:
                self.skip_analysis(session_id)
            else:
                self.stop(session_id, abandon=order is Order.ABANDON)

    def in_the_way_of(self, run: Run, earlier: Iterable[Run]) -> Run | None:
        """A session that is using one of this one's hosts, or that has an earlier claim on it."""
        now_ns = _clock.now_ns()
        using = (each for each in self.capturing if each.unfinished_addresses & run.addresses)
        claiming = (
            each
            for each in earlier
            if each.needs_hosts and each.addresses & run.addresses and each.precedes(run, now_ns)
        )
        return next(using, None) or next(claiming, None)

    async def run(self, warm: Mapping[str, WarmAgent]) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                passed_over: list[Run] = []
                sleep_s = _MAX_SLEEP_S
                for run in sorted(self.waiting, key=lambda run: not run.is_armed):
                    if wait_s := self._wait_s(run, passed_over):
                        passed_over.append(run)
                        sleep_s = min(sleep_s, wait_s)
                    else:
                        self._tasks[run.id] = group.create_task(
                            self._see_through(run, warm), name=run.id
                        )
                await self._alarm.sleep(sleep_s)

    async def drain(self, timeout_s: float) -> None:
        """Start nothing more, and let armed sessions finish. The next daemon takes up the rest."""
        self.is_draining = True
        for run in self.capturing:
            if not run.is_armed:
                self._tasks.pop(run.id).cancel()
            elif run.timing.is_open_ended and not run.manifest().policy.steps:
                run.stop()

        def is_owed(run: Run) -> bool:
            return not run.ended.is_set() and (run.id in self._tasks or not run.needs_hosts)

        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while any(map(is_owed, self.runs.values())):  # noqa: ASYNC110
                    await asyncio.sleep(_DRAIN_POLL_S)
                if self._tasks:
                    await asyncio.wait(self._tasks.values(), timeout=_LAST_WORDS_S)

    def _wait_s(self, run: Run, earlier: list[Run]) -> float:
        """How long until it is worth asking again; 0 if it can start now."""
        if not run.needs_hosts or run.is_armed:
            return 0
        if self.is_draining:
            return _MAX_SLEEP_S
        if (early_ns := run.timing.prepare_ns - _clock.now_ns()) > 0:
            return early_ns / 1e9
        return _BLOCKED_SLEEP_S if self.in_the_way_of(run, earlier) else 0

    async def _see_through(self, run: Run, warm: Mapping[str, WarmAgent]) -> None:
        try:
            await run.carry_out(warm, self._alarm.ring)
        except Exception:  # Or one session could keep every later daemon from starting.
            log.exception("A session could not be closed; the next start will try again.")
            run.ended.set()
            self.broken.add(run.id)
        del self.runs[run.id], self._tasks[run.id]
        self.on_closed.ring()
