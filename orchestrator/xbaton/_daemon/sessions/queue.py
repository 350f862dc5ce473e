"""Running each session in a task of its own, when `turns` says that it may start."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.sessions import turns
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.run import Run
from xbaton._daemon.sessions.summaries import Summariser
from xbaton._daemon.wakeup import Wakeup
from xbaton._model.manifest import HostKind, Manifest
from xbaton_core.logs import log

_DRAIN_POLL_S = 0.05
# How long a drain waits for analyses and webhooks. The next daemon repeats those that take longer.
_DRAIN_GRACE_S = 2.0


class Queue:
    def __init__(self, context: Context, archive: Archive) -> None:
        self.runs: dict[str, Run] = {}
        """Every session that is not closed, in the order of arrival."""
        self.leads = False
        """Whether this replica runs the sessions. If not, the queue is empty."""
        self.broken: set[str] = set()
        """The ids of sessions that an unexpected error left open, for the next leader to retry."""
        self.is_draining = False
        self.session_closed = Wakeup()
        self._context = context
        self._archive = archive
        self._summariser = Summariser(context, archive)
        # Diagnoses take turns only with each other, so that no large capture delays an alert.
        self._diagnosis_summariser = Summariser(context, archive)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._wakeup = Wakeup()

    @property
    def waiting(self) -> list[Run]:
        return [run for run in self.runs.values() if run.id not in self._tasks]

    @property
    def capturing(self) -> list[Run]:
        return [self.runs[each] for each in self._tasks if self.runs[each].needs_hosts]

    @property
    def could_hand_over(self) -> bool:
        """Whether another replica could finish all our sessions. A bare server keeps no trace."""
        hosts = (host for run in self.capturing for host in run.manifest().hosts)
        return not any(host.kind is HostKind.SERVER for host in hosts)

    def is_capturing(self, address: str) -> bool:
        return any(address in run.addresses and not run.is_diagnosis for run in self.capturing)

    def is_using(self, address: str) -> bool:
        """Whether a capture or a diagnosis may be using the connection to a host."""
        return any(address in run.addresses for run in self.capturing)

    def add(self, manifest: Manifest) -> Run:
        """Queue a session that the database already holds, unless it is queued."""
        if manifest.id not in self.runs:
            self.runs[manifest.id] = self._new_run(manifest)
            self._wakeup.set()
        return self.runs[manifest.id]

    def blocker_of(self, manifest: Manifest) -> str | None:
        """The id of a session for which this one would have to wait, if it were added."""
        waiting, running = self._claims()
        claim = self._new_run(manifest).claim()
        return turns.blocker(claim, running, waiting, self._context.clock.now_ns())

    def clear(self) -> None:
        """Forget all sessions, since another replica leads now. Cancel `run` first."""
        self.leads, self.runs, self.broken, self._tasks = False, {}, set(), {}

    def stop(self, session_id: str, *, abandon: bool = False) -> None:
        """End a session's window, or cancel it if it has not started. Otherwise do nothing."""
        if run := self.runs.get(session_id):
            run.stop(abandon=abandon)
            self._wakeup.set()

    def skip_analysis(self, session_id: str) -> None:
        """Let an ended session close without waiting for its analysis."""
        if (run := self.runs.get(session_id)) and run.ended.is_set():
            run.skip_analysis.set()

    def apply(self, requests: Mapping[str, store.UserRequest]) -> None:
        """Act on requests that another replica or an earlier daemon accepted, by session id."""
        for session_id, request in requests.items():
            if request is store.UserRequest.SKIP_ANALYSIS:
                self.skip_analysis(session_id)
            else:
                self.stop(session_id, abandon=request is store.UserRequest.ABANDON)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                now_ns = self._context.clock.now_ns()
                ids, sleep_s = turns.plan(*self._claims(), now_ns, is_draining=self.is_draining)
                for each in ids:
                    self._tasks[each] = group.create_task(self._execute(self.runs[each]), name=each)
                await self._wakeup.sleep(sleep_s)

    async def drain(self, timeout_s: float) -> None:
        """Start nothing more, and let armed sessions finish. The next daemon takes up the rest."""
        self.is_draining = True
        for run in self.capturing:
            if not run.is_armed:
                self._tasks.pop(run.id).cancel()
            elif run.timing.is_open_ended and not run.manifest().policy.steps:
                run.stop()

        def is_finishing(run: Run) -> bool:
            return not run.ended.is_set() and (run.id in self._tasks or not run.needs_hosts)

        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while any(map(is_finishing, self.runs.values())):  # noqa: ASYNC110
                    await asyncio.sleep(_DRAIN_POLL_S)
                if self._tasks:
                    await asyncio.wait(self._tasks.values(), timeout=_DRAIN_GRACE_S)

    def _new_run(self, manifest: Manifest) -> Run:
        summariser = self._diagnosis_summariser if manifest.policy.since_ms else self._summariser
        parts = self._context, self._archive, summariser
        return Run(manifest.copied(), *parts, on_hosts_free=self._wakeup.set)

    def _claims(self) -> tuple[list[turns.Claim], list[turns.Claim]]:
        return [run.claim() for run in self.waiting], [run.claim() for run in self.capturing]

    async def _execute(self, run: Run) -> None:
        try:
            await run.execute()
        except Exception:  # Otherwise one bad session would end this daemon and every later one.
            log.exception("A session could not be closed; the next start will try again.")
            run.ended.set()
            self.broken.add(run.id)
        del self.runs[run.id], self._tasks[run.id]
        self.session_closed.set()
