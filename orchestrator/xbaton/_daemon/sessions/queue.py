"""Running each session in a task of its own, when `turns` says that it may start.

Replicas share one queue. Each runs some of its sessions, and knows the claims of all the others.
"""

import asyncio
from collections.abc import Mapping, Set
from contextlib import suppress

from xbaton._daemon.claim import Claim
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.sessions import turns
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.run import Run
from xbaton._daemon.sessions.summaries import Summariser
from xbaton._daemon.wakeup import Wakeup
from xbaton._model.manifest import HostKind, Manifest
from xbaton_core.logs import log

_RETRY_TURN_S = 0.03
_DRAIN_POLL_S = 0.05
# How long a drain waits for analyses and webhooks. The next daemon repeats those that take longer.
_DRAIN_GRACE_S = 2.0


class Queue:
    def __init__(self, context: Context, archive: Archive) -> None:
        self.runs: dict[str, Run] = {}
        """Every session that this daemon runs and has not closed, in the order of arrival."""
        self.expected: dict[str, Claim] = {}
        """The sessions that this replica has just stored, and has yet to see in the database."""
        self.has_news = Wakeup()
        """Set when the other replicas should hear from this one without delay."""
        self.broken: set[str] = set()
        """The ids of sessions that an unexpected error left open, for the next daemon to retry."""
        self.is_draining = False
        self.session_closed = Wakeup()
        self._context = context
        self._archive = archive
        self._summariser = Summariser(context, archive)
        # Diagnoses take turns only with each other, so that no large capture delays an alert.
        self._diagnosis_summariser = Summariser(context, archive)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._wakeup = Wakeup()
        self._others: Mapping[str, Claim] = {}
        """The claims of the open sessions that this replica does not run."""
        self._started_elsewhere: Set[str] = set()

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

    @property
    def busy_groups(self) -> set[str]:
        """The groups whose hosts are in a session, which a new owner's probes would disturb."""
        return {run.group for run in self.capturing if run.group}

    def count_diagnoses(self) -> int:
        """How many are under way, on all replicas."""
        return sum(claim.is_diagnosing for claims in self._claims() for claim in claims)

    def is_open(self, session_id: str) -> bool:
        return any(session_id in each for each in (self.runs, self.expected, self._others))

    def is_capturing(self, address: str) -> bool:
        """Whether this replica or another is capturing a host."""
        if any(address in self._others[each].hosts for each in self._started_elsewhere):
            return True
        return any(address in run.addresses and not run.is_diagnosis for run in self.capturing)

    def is_using(self, address: str) -> bool:
        """Whether a capture or a diagnosis may be using the connection to a host."""
        return any(address in run.addresses for run in self.capturing)

    def offer(self, manifest: Manifest) -> Run | None:
        """Queue a session that was just stored. Return its run, unless replicas share the work."""
        if not self._context.database.is_shared:
            return self.add(manifest)
        self.expected[manifest.id] = self.claim_of(manifest)
        self.has_news.set()
        return None

    def add(self, manifest: Manifest) -> Run:
        """Run a session that the database already holds, unless we do."""
        if manifest.id not in self.runs:
            self.runs[manifest.id] = self._new_run(manifest)
            self._wakeup.set()
        return self.runs[manifest.id]

    def claim_of(self, manifest: Manifest) -> Claim:
        return self._new_run(manifest).claim()

    def see_others(
        self, claims: Mapping[str, Claim], started: Set[str], no_longer_expected: Set[str]
    ) -> None:
        """Take note of all open sessions that are not ours, and of which have had their turn."""
        for session_id in no_longer_expected:
            del self.expected[session_id]
        if self._others.keys() - claims.keys():
            self.session_closed.set()
        if (claims, started) != (self._others, self._started_elsewhere):
            self._others, self._started_elsewhere = claims, started
            self._wakeup.set()

    def blocker_of(self, manifest: Manifest) -> str | None:
        """The id of a session for which this one would have to wait, if it were added."""
        waiting, running = self._claims()
        return turns.blocker(
            self.claim_of(manifest), running, waiting, self._context.clock.now_ns()
        )

    def drop_unstarted(self) -> list[str]:
        """Forget the sessions that still wait for their turn, and return their ids."""
        return [self.runs.pop(run.id).id for run in self.waiting if run.claim().must_wait]

    def clear(self) -> None:
        """Forget all sessions, since other replicas may run them now. Cancel `run` first."""
        self.runs, self.expected, self.broken, self._tasks = {}, {}, set(), {}
        self._others, self._started_elsewhere = {}, set()

    def stop(self, session_id: str, *, abandon: bool = False) -> None:
        """End a session's window, or cancel it if it has not started. Otherwise do nothing."""
        if run := self.runs.get(session_id):
            if abandon and run.is_armed:
                hosts = run.claim().hosts
                for each in self.waiting:
                    each.follows_abandoned |= not hosts.isdisjoint(each.addresses)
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
                plan = turns.plan(*self._claims(), now_ns, is_draining=self.is_draining)
                for run in self.waiting:
                    run.holdup = plan.holdups.get(run.id)
                due = [self.runs[each] for each in plan.starting if each in self.runs]
                for run in (starting := await self._take_turns(due)):
                    self._tasks[run.id] = group.create_task(self._execute(run), name=run.id)
                await self._wakeup.sleep(plan.sleep_s if starting == due else _RETRY_TURN_S)

    async def drain(self, timeout_s: float) -> None:
        """Start nothing more, and let armed sessions finish. The next daemon takes up the rest."""
        self.is_draining = True
        self._wakeup.set()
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

    def _claims(self) -> tuple[list[Claim], list[Claim]]:
        """The claims of the waiting sessions, first come first, and those of the running ones."""
        waiting = [run.claim() for run in self.waiting]
        running = [run.claim() for run in self.capturing]
        if self._context.database.is_shared:
            for key, claim in {**self.expected, **self._others}.items():
                if key not in self.runs:
                    (running if key in self._started_elsewhere else waiting).append(claim)
            # Sessions reach replicas in different orders, but all must agree on who goes first.
            waiting.sort(key=lambda claim: (claim.timing.created_ns, claim.session_id))
        return waiting, running

    async def _take_turns(self, due: list[Run]) -> list[Run]:
        """Return the runs that may start, given what other replicas have started just now."""
        database = self._context.database
        if not (database.is_shared and due):
            return due
        claims = [claim for run in due if (claim := run.claim()).must_wait and claim.hosts]
        granted = await database.run_fenced(store.take_turns, claims) if claims else set()
        refused = {claim.session_id for claim in claims} - granted
        # A drain may have begun meanwhile.
        due = [run for run in due if not (self.is_draining and run.claim().must_wait)]
        return [run for run in due if run.id in self.runs and run.id not in refused]

    async def _execute(self, run: Run) -> None:
        try:
            if pending := await run.execute():
                self.offer(pending)
        except Exception:  # Otherwise one bad session would end this daemon and every later one.
            log.exception("A session could not be closed; the next start will try again.")
            run.ended.set()
            self.broken.add(run.id)
        del self.runs[run.id], self._tasks[run.id]
        self.session_closed.set()
