"""Keeping track of which groups there are, and of the members of each.

A group that is not a plain list is looked up every few seconds, for host tracking and for the
queue, and once more as each of its sessions starts. Nothing else ever waits for a look-up. Every
replica knows the members of every group, to admit requests, but connects only to those `watched`.
"""

import asyncio
from collections.abc import Callable, Mapping, Set

from xbaton._clock import Clock
from xbaton._daemon.config.requests import enrol
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.config.settings import Settings
from xbaton._daemon.fleet.directory import Directory
from xbaton._daemon.fleet.jobs import JobGroup, after_look_up
from xbaton._daemon.fleet.lookups import Answer, AnyQuery, Ask, Lookups, name_of
from xbaton._daemon.wakeup import Wakeup
from xbaton._discovery.members import DiscoveryError, Membership, NotYetError
from xbaton._model.manifest import Manifest
from xbaton_core.logs import log

_RETRY_S = 1.0


class Groups:
    def __init__(self, settings: Callable[[], Settings], clock: Clock, ask: Ask) -> None:
        self.changed = Wakeup()
        self.on_jobs_change: Callable[[], None] = lambda: None
        """Called when a job has come or gone."""
        self.settings = settings
        self._clock = clock
        self._lookups = Lookups(ask, self._every_s, self._take_answer)
        self._jobs: dict[str, Mapping[str, JobGroup]] = {}
        """Each parent's jobs, by their groups' names."""
        self._directory: Directory | None = None
        self._watched: Set[str] | None = None

    @property
    def directory(self) -> Directory:
        """Only the event loop may ask for it."""
        settings = self.settings()
        if not self._directory or self._directory.settings is not settings:
            answers = {name: self._lookups.answer_to(q) for name, q in settings.queries.items()}
            looked_up = {name: (each or Answer()).hosts for name, each in answers.items()}
            self._jobs = {parent: self._jobs.get(parent, {}) for parent in settings.job_queries}
            jobs = {name: each for known in self._jobs.values() for name, each in known.items()}
            self._directory = Directory(settings, looked_up, jobs)
        return self._directory

    @property
    def members(self) -> Mapping[str, Membership]:
        return self.directory.members

    @property
    def watched(self) -> Mapping[str, Membership]:
        """The groups to whose hosts this daemon keeps connections."""
        return {name: found for name, found in self.members.items() if self.is_watched(name)}

    @property
    def watched_names(self) -> set[str]:
        return set(self.watched)

    def is_watched(self, name: str) -> bool:
        return (self._watched is None or name in self._watched) and name in self.members

    def watch_only(self, names: Set[str] | None) -> None:
        """Choose the watched groups. None stands for all."""
        if names != self._watched:
            self._watched = names
            self.changed.set()

    def recall(self, jobs: Mapping[str, JobGroup]) -> None:
        """Begin with the jobs that the last daemon knew, so that their incidents are kept."""
        for parent in self.settings().job_queries:
            self._jobs[parent] = {name: job for name, job in jobs.items() if job.parent == parent}
        self._directory = None

    def error_of(self, name: str) -> str | None:
        """Why the hosts of a group, or the jobs of a parent, are not known."""
        if not (query := self._query_of(name)):
            return None
        if not self._lookups.answer_to(query):
            return f"{name_of(query)}: no answer yet; ask again shortly"
        error = self._error_of(name, query)
        return error.problem.worded(for_daemon=True) if error else None

    def why_jobs_are_unknown(self, scope: Scope | None = None) -> list[str]:
        """A sentence for each parent whose look-up fails. The details may name any tenant."""
        errors = {name: self.error_of(name) for name in self.directory.parents_for(scope)}
        return [
            f"the jobs of {name} cannot be looked up" + ("" if scope else f": {error}")
            for name, error in errors.items()
            if error
        ]

    def lookups_ok(self) -> dict[str, bool]:
        """Whether each configured look-up last worked. Finding no hosts yet is no failure."""
        answers = {name: self._lookups.answer_to(q) for name, q in self._queries().items()}
        return {
            name: not answer.error or isinstance(answer.error, NotYetError)
            for name, answer in answers.items()
            if answer
        }

    def warnings_of(self, name: str) -> list[str]:
        """Why the group's list of hosts may be incomplete."""
        found = self.members.get(name, Membership())
        return [*filter(None, [self.error_of(name)]), *found.warnings]

    async def run(self) -> None:
        await self._lookups.run(lambda: set(self._queries().values()))

    async def wait_until_known(self, name: object = None) -> None:
        """Wait briefly for a group, or for all, if it has never been looked up."""
        wanted = self._queries().values() if name is None else [self._query_of(str(name))]
        await self._lookups.wait_for_first(list(filter(None, wanted)))

    async def assign_current(self, manifest: Manifest, is_cancelled: Callable[[], bool]) -> None:
        """Give a starting session its group's hosts as they are now, or raise DiscoveryError."""
        name = manifest.group or ""
        if not (query := self._query_of(name)):
            return
        wait_until_s = asyncio.get_running_loop().time() + manifest.policy.wait_ms / 1000
        while True:
            await self._lookups.refresh(query, is_cancelled)
            if is_cancelled():
                return
            found, error = self.members.get(name, Membership()), self._error_of(name, query)
            is_hopeless = error and not isinstance(error, NotYetError)
            is_late = asyncio.get_running_loop().time() >= wait_until_s
            if not (error or found.absent) or is_hopeless or is_late:
                break
            await asyncio.sleep(_RETRY_S)
        if error:
            raise DiscoveryError(error.problem)
        enrol(found, manifest)
        if (size := len(manifest.hosts)) > (limit := self.settings().config.limits.max_hosts):
            raise DiscoveryError(f"the group has {size:,} hosts, and limits.max_hosts is {limit:,}")

    def _every_s(self) -> float:
        return self.settings().config.agents.track_every / 1000

    def _queries(self) -> dict[str, AnyQuery]:
        return {**self.settings().queries, **self.settings().job_queries}

    def _query_of(self, name: str) -> AnyQuery | None:
        """A job's group has its parent's query."""
        settings = self.settings()
        parent = settings.config.parent_of(name) or name
        return settings.queries.get(name) or settings.job_queries.get(parent)

    def _error_of(self, name: str, query: AnyQuery) -> DiscoveryError | None:
        error = (self._lookups.answer_to(query) or Answer()).error
        parent = self.settings().config.parent_of(name)
        if error and parent:  # The job's team reads this, and the cause may name any other team.
            fix = "the daemon's log and its status say why"
            return DiscoveryError(f"the jobs of {parent} cannot be looked up; {fix}")
        if error or name in self.settings().job_queries:
            return error
        if name not in self.members or self.directory.has_ended(name):
            return NotYetError("the job has ended")
        if not self.members[name].members:
            return NotYetError("the job is waiting to start, and has no hosts")
        return None

    def _take_answer(self, query: AnyQuery, has_changed: bool) -> None:
        """Even an answer that is like the last may end a job's lingering."""
        answer, have_jobs_changed = self._lookups.answer_to(query) or Answer(), False
        for parent in (name for name, each in self.settings().job_queries.items() if each == query):
            old, found = self._jobs.get(parent, {}), None if answer.error else answer.jobs
            new = self._jobs[parent] = after_look_up(old, parent, found, self._clock.now_ns())
            has_changed |= new != old
            have_jobs_changed |= _log_comings_and_goings(old, new) or new.keys() != old.keys()
        if has_changed:
            self._directory = None
            self.changed.set()
        if have_jobs_changed:
            self.on_jobs_change()


def _log_comings_and_goings(old: Mapping[str, JobGroup], new: Mapping[str, JobGroup]) -> bool:
    """Return whether there were any."""
    before, after = ({name for name, each in it.items() if not each.gone_ns} for it in (old, new))
    for name in sorted(after - before):
        log.info("A job has appeared.", group=name, hosts=len(new[name].job.found.members))
    for name in sorted(before - after):
        log.info("A job has ended.", group=name)
    return before != after
