"""Keeping track of the members of each group.

A group that is not a plain list is looked up every few seconds, for host tracking and for the
queue, and once more as each of its sessions starts. Nothing else ever waits for a look-up. Every
replica knows the members of every group, to admit requests, but connects only to those `watched`.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping, Set
from concurrent.futures import Future
from dataclasses import dataclass, field

from xbaton._daemon.config.requests import enrol
from xbaton._daemon.config.settings import Settings
from xbaton._daemon.wakeup import Wakeup
from xbaton._discovery.lookup import look_up
from xbaton._discovery.members import TIMEOUT_S, DiscoveryError, Membership, NotYetError
from xbaton._discovery.queries import Query, format_query
from xbaton._model.manifest import Manifest
from xbaton_core.logs import log

_TICK_S = 0.25
_RETRY_S = 1.0
_MAX_WAIT_S = 2 * TIMEOUT_S
# A request waits this long for a group's first look-up, so as to be queued for the right hosts.
_FIRST_WAIT_S = 3.0
# A slow look-up is repeated less often, so that it takes about this share of the time.
_DUTY_CYCLE = 0.2


@dataclass(slots=True)
class _QueryState:
    found: Membership = field(default_factory=Membership)
    """Empty after a failure, since a member's old address may be a stranger's by now."""
    error: DiscoveryError | None = None
    began_s: float = 0
    """When the last finished look-up began, on the monotonic clock."""
    due_s: float = 0
    task: asyncio.Task[None] | None = None


class Groups:
    def __init__(self, settings: Callable[[], Settings]) -> None:
        self.changed = Wakeup()
        self.settings = settings
        self._states: dict[Query, _QueryState] = {}
        self._watched: Set[str] | None = None

    @property
    def members(self) -> Mapping[str, Membership]:
        """The members of each group at its last look-up."""
        settings = self.settings()
        queries = settings.queries.items()
        found = {name: self._states.get(query, _QueryState()).found for name, query in queries}
        return {**settings.config.members, **found}

    @property
    def watched(self) -> Mapping[str, Membership]:
        """The groups to whose hosts this daemon keeps connections."""
        return {name: found for name, found in self.members.items() if self.is_watched(name)}

    @property
    def watched_names(self) -> set[str]:
        return set(filter(self.is_watched, self.settings().config.groups))

    def is_watched(self, name: str) -> bool:
        is_chosen = self._watched is None or name in self._watched
        return is_chosen and name in self.settings().config.groups

    def watch_only(self, names: Set[str] | None) -> None:
        """Choose the watched groups. None stands for all."""
        if names != self._watched:
            self._watched = names
            self.changed.set()

    def error_of(self, name: str) -> str | None:
        if not (query := self.settings().queries.get(name)):
            return None
        if (state := self._states.get(query, _QueryState())).error:
            return state.error.problem.worded(for_daemon=True)
        return None if state.began_s else f"{format_query(query)}: no answer yet; ask again shortly"

    def warnings_of(self, name: str) -> list[str]:
        """Why the group's list of hosts may be incomplete."""
        found = self.members.get(name, Membership())
        return [*filter(None, [self.error_of(name)]), *found.warnings]

    async def run(self) -> None:
        while True:
            queries = set(self.settings().queries.values())
            self._states = {query: self._states.get(query) or _QueryState() for query in queries}
            for query, state in self._states.items():
                if _now_s() >= state.due_s:
                    self._begin(query, state)
            await asyncio.sleep(_TICK_S if queries else _RETRY_S)

    async def wait_until_known(self, name: object = None) -> None:
        """Wait briefly for a group, or for all, if it has never been looked up."""
        queries = [q for each, q in self.settings().queries.items() if name in (None, each)]
        states = {query: self._states.setdefault(query, _QueryState()) for query in queries}
        if tasks := [self._begin(q, state) for q, state in states.items() if not state.began_s]:
            await asyncio.wait(tasks, timeout=_FIRST_WAIT_S)

    async def assign_current(self, manifest: Manifest, is_cancelled: Callable[[], bool]) -> None:
        """Give a starting session its group's hosts as they are now, or raise DiscoveryError."""
        if not (query := self.settings().queries.get(manifest.group or "")):
            return
        wait_until_s = _now_s() + manifest.policy.wait_ms / 1000
        while not is_cancelled():
            state = await self._look_up_now(query, is_cancelled)
            is_complete = not state.error and not state.found.absent
            is_hopeless = state.error and not isinstance(state.error, NotYetError)
            if is_complete or is_hopeless or _now_s() >= wait_until_s:
                break
            await asyncio.sleep(_RETRY_S)
        if is_cancelled():
            return
        if state.error:
            raise DiscoveryError(state.error.problem)
        enrol(state.found, manifest)
        if (size := len(manifest.hosts)) > (limit := self.settings().config.limits.max_hosts):
            raise DiscoveryError(f"the group has {size:,} hosts, and limits.max_hosts is {limit:,}")

    async def _look_up_now(self, query: Query, is_cancelled: Callable[[], bool]) -> _QueryState:
        state, asked_s = self._states.setdefault(query, _QueryState()), _now_s()
        while state.began_s < asked_s and not is_cancelled():
            if _now_s() > asked_s + _MAX_WAIT_S:
                return _QueryState(error=_timeout_error(query))
            await asyncio.wait([self._begin(query, state)], timeout=_TICK_S)
        return state

    def _begin(self, query: Query, state: _QueryState) -> asyncio.Task[None]:
        """Start a look-up unless one is running, so that hung look-ups do not pile up threads."""
        if state.task is None or state.task.done():
            state.task = asyncio.create_task(self._update(query, state), name=format_query(query))
        return state.task

    async def _update(self, query: Query, state: _QueryState) -> None:
        began_s, answer = _now_s(), _look_up_in_thread(query)
        try:
            if not (await asyncio.wait([answer], timeout=_MAX_WAIT_S))[0]:
                self._set_result(query, state, Membership(), _timeout_error(query))
            self._set_result(query, state, await answer, None)
        except DiscoveryError as error:
            self._set_result(query, state, Membership(), error)
        finally:
            answer.cancel()
        every_s = self.settings().config.agents.track_every / 1000
        took_s = min(_now_s() - began_s, TIMEOUT_S) if state.began_s else 0
        state.began_s, state.due_s = began_s, began_s + max(every_s, took_s / _DUTY_CYCLE)

    def _set_result(
        self, query: Query, state: _QueryState, found: Membership, error: DiscoveryError | None
    ) -> None:
        if error and str(error) != str(state.error):
            cause = error.problem.worded(for_daemon=True)
            log.warning("A group's hosts cannot be found.", cause=cause)
        has_changed, state.found, state.error = found != state.found, found, error
        if has_changed:
            log.info("A group has changed.", query=format_query(query), hosts=len(found.members))
            self.changed.set()


def _now_s() -> float:
    return asyncio.get_running_loop().time()


def _timeout_error(query: Query) -> DiscoveryError:
    name = format_query(query)
    return DiscoveryError(f"{name}: no answer in {_MAX_WAIT_S} s; check what it asks")


def _look_up_in_thread(query: Query) -> asyncio.Future[Membership]:
    """Use a daemon thread: in the pool, a hung look-up would starve sessions and block our exit."""
    answer: Future[Membership] = Future()
    answer.set_running_or_notify_cancel()

    def work() -> None:
        try:
            answer.set_result(look_up(query))
        except DiscoveryError as error:
            answer.set_exception(error)
        except Exception as error:  # noqa: BLE001  A failed look-up must not end the daemon.
            answer.set_exception(DiscoveryError(f"{format_query(query)}: it broke off ({error!r})"))

    future = asyncio.wrap_future(answer)
    threading.Thread(target=work, name="look-up", daemon=True).start()
    return future
