"""Repeating the look-ups that the configuration names, and keeping the latest answer to each."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass, field

from xbaton._discovery.lookup import JobsQuery, look_up, look_up_jobs
from xbaton._discovery.members import TIMEOUT_S, DiscoveryError, Job, Membership
from xbaton._discovery.queries import Query, format_query
from xbaton_core.logs import log

AnyQuery = Query | JobsQuery
Found = Membership | tuple[Job, ...]
Ask = Callable[[AnyQuery], Awaitable[Found]]

_TICK_S, _IDLE_TICK_S = 0.25, 1.0
_MAX_WAIT_S = 2 * TIMEOUT_S
# A request waits this long for a group's first look-up, so as to be queued for the right hosts.
_FIRST_WAIT_S = 3.0
# A slow look-up is repeated less often, so that it takes about this share of the time.
_DUTY_CYCLE = 0.2


@dataclass(frozen=True, slots=True)
class Answer:
    """It is empty after a failure, since a member's old address may be a stranger's by now."""

    hosts: Membership = field(default_factory=Membership)
    jobs: tuple[Job, ...] = ()
    error: DiscoveryError | None = None


@dataclass(slots=True)
class _State:
    answer: Answer | None = None
    began_s: float = 0
    """When the last finished look-up began, on the monotonic clock."""
    due_s: float = 0
    task: asyncio.Task[None] | None = None


class Lookups:
    def __init__(
        self,
        ask: Ask,
        every_s: Callable[[], float],
        on_answer: Callable[[AnyQuery, bool], None],
    ) -> None:
        """`on_answer` is told the query, and whether its answer differs from the last."""
        self._ask, self._every_s, self._on_answer = ask, every_s, on_answer
        self._states: dict[AnyQuery, _State] = {}

    def answer_to(self, query: AnyQuery) -> Answer | None:
        """The latest answer, or None before the first."""
        return state.answer if (state := self._states.get(query)) else None

    async def run(self, wanted: Callable[[], Collection[AnyQuery]]) -> None:
        while True:
            self._states = {query: self._states.get(query) or _State() for query in wanted()}
            for query, state in self._states.items():
                if _now_s() >= state.due_s:
                    self._begin(query, state)
            await asyncio.sleep(_TICK_S if self._states else _IDLE_TICK_S)

    async def wait_for_first(self, queries: Collection[AnyQuery]) -> None:
        """Wait briefly for those of the queries that have never been answered."""
        states = {query: self._states.setdefault(query, _State()) for query in queries}
        if tasks := [self._begin(q, state) for q, state in states.items() if not state.began_s]:
            await asyncio.wait(tasks, timeout=_FIRST_WAIT_S)

    async def refresh(self, query: AnyQuery, is_cancelled: Callable[[], bool]) -> None:
        """Wait for an answer to a look-up that begins from now on, or raise DiscoveryError."""
        state, asked_s = self._states.setdefault(query, _State()), _now_s()
        while state.began_s < asked_s and not is_cancelled():
            if _now_s() > asked_s + _MAX_WAIT_S:
                raise _timeout_error(query)
            await asyncio.wait([self._begin(query, state)], timeout=_TICK_S)

    def _begin(self, query: AnyQuery, state: _State) -> asyncio.Task[None]:
        """Start a look-up unless one is running, so that hung look-ups do not pile up threads."""
        if state.task is None or state.task.done():
            state.task = asyncio.create_task(self._update(query, state), name=name_of(query))
        return state.task

    async def _update(self, query: AnyQuery, state: _State) -> None:
        began_s, asking = _now_s(), asyncio.ensure_future(self._ask(query))
        try:
            if not (await asyncio.wait([asking], timeout=_MAX_WAIT_S))[0]:
                self._keep(query, state, Answer(error=_timeout_error(query)))
            found = await asking
            answer = Answer(found) if isinstance(found, Membership) else Answer(jobs=found)
            self._keep(query, state, answer)
        except DiscoveryError as error:
            self._keep(query, state, Answer(error=error))
        finally:
            asking.cancel()
        took_s = min(_now_s() - began_s, TIMEOUT_S) if state.began_s else 0
        state.began_s, state.due_s = began_s, began_s + max(self._every_s(), took_s / _DUTY_CYCLE)

    def _keep(self, query: AnyQuery, state: _State, new: Answer) -> None:
        is_first, old, state.answer = not state.answer, state.answer or Answer(), new
        has_new_error = str(new.error) != str(old.error)
        if new.error and has_new_error:
            cause = new.error.problem.worded(for_daemon=True)
            log.warning("A group's hosts cannot be found.", cause=cause)
        if new.hosts != old.hosts:
            log.info("A group has changed.", query=name_of(query), hosts=len(new.hosts.members))
        has_moved = (new.hosts, new.jobs) != (old.hosts, old.jobs)
        self._on_answer(query, is_first or has_new_error or has_moved)


def name_of(query: AnyQuery) -> str:
    return format_query(query.among if isinstance(query, JobsQuery) else query)


def ask_in_thread(query: AnyQuery) -> asyncio.Future[Found]:
    """Use a daemon thread: in the pool, a hung look-up would starve sessions and block our exit."""
    answer: Future[Found] = Future()
    answer.set_running_or_notify_cancel()

    def work() -> None:
        try:
            if isinstance(query, JobsQuery):
                answer.set_result(look_up_jobs(query.among))
            else:
                answer.set_result(look_up(query))
        except DiscoveryError as error:
            answer.set_exception(error)
        except Exception as error:  # noqa: BLE001  A failed look-up must not end the daemon.
            answer.set_exception(DiscoveryError(f"{name_of(query)}: it broke off ({error!r})"))

    future = asyncio.wrap_future(answer)
    threading.Thread(target=work, name="look-up", daemon=True).start()
    return future


def _now_s() -> float:
    return asyncio.get_running_loop().time()


def _timeout_error(query: AnyQuery) -> DiscoveryError:
    return DiscoveryError(f"{name_of(query)}: no answer in {_MAX_WAIT_S} s; check what it asks")
