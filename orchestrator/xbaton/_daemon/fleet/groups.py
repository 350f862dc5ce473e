"""Who is in each group.

A group that is not a plain list is looked up every few seconds, for host tracking and for the
queue, and once more as each of its sessions starts. Nothing else ever waits for a look-up.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

import structlog

from xbaton._daemon.config.requests import enrol
from xbaton._daemon.config.settings import Settings
from xbaton._daemon.wording import in_daemon_terms
from xbaton._discovery.lookup import look_up
from xbaton._discovery.members import TIMEOUT_S, DiscoveryError, Found, NotYetError
from xbaton._discovery.queries import Query, spelling
from xbaton._model.manifest import Manifest

log = structlog.get_logger()

_TICK_S = 0.25
_RETRY_S = 1.0
_PATIENCE_S = 2 * TIMEOUT_S
# A request waits this long for a group's first look-up, so as to be queued for the right hosts.
_FIRST_WAIT_S = 3.0
# A slow look-up is repeated less often, so that it takes about this share of the time.
_DUTY = 0.2


@dataclass(slots=True)
class _Watch:
    found: Found = field(default_factory=Found)
    """Nothing after a failure: an address that was a member's may be a stranger's by now."""
    error: DiscoveryError | None = None
    began_s: float = 0
    """When the last finished look-up began, on the monotonic clock."""
    due_s: float = 0
    task: asyncio.Task[None] | None = None


class Groups:
    def __init__(self, settings: Callable[[], Settings]) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._settings = settings
        self._watches: dict[Query, _Watch] = {}

    @property
    def members(self) -> Mapping[str, Found]:
        """As last seen."""
        settings = self._settings()
        found = {name: self._watches.get(q, _Watch()).found for name, q in settings.queries.items()}
        return {**settings.config.members, **found}

    def error_of(self, name: str) -> str | None:
        if not (query := self._settings().queries.get(name)):
            return None
        if (watch := self._watches.get(query, _Watch())).error:
            return in_daemon_terms(str(watch.error))
        return None if watch.began_s else f"{spelling(query)}: no answer yet; ask again shortly"

    async def run(self) -> None:
        while True:
            queries = set(self._settings().queries.values())
            self._watches = {query: self._watches.get(query) or _Watch() for query in queries}
            for query, watch in self._watches.items():
                if time.monotonic() >= watch.due_s:
                    self._begin(query, watch)
            await asyncio.sleep(_TICK_S if queries else _RETRY_S)

    async def wait_until_known(self, name: object = None) -> None:
        """Wait briefly for a group, or for all, if it has never been looked up."""
        queries = [q for each, q in self._settings().queries.items() if name in (None, each)]
        watches = {query: self._watches.setdefault(query, _Watch()) for query in queries}
        if tasks := [self._begin(q, watch) for q, watch in watches.items() if not watch.began_s]:
            await asyncio.wait(tasks, timeout=_FIRST_WAIT_S)

    async def fix_members(self, manifest: Manifest, is_called_off: Callable[[], bool]) -> None:
        """Give a starting session its group's hosts as they are now, or raise DiscoveryError."""
        if not (query := self._settings().queries.get(manifest.group or "")):
            return
        wait_until_s = time.monotonic() + manifest.policy.wait_ms / 1000
        while not is_called_off():
            watch = await self._look_again(query, is_called_off)
            is_whole = not watch.error and not watch.found.absent
            is_hopeless = watch.error and not isinstance(watch.error, NotYetError)
            if is_whole or is_hopeless or time.monotonic() >= wait_until_s:
                break
            await asyncio.sleep(_RETRY_S)
        if is_called_off():
            return
        if watch.error:
            raise DiscoveryError(str(watch.error))
        enrol(watch.found, manifest)
        if len(manifest.hosts) > (most := self._settings().config.limits.max_hosts):
            count = len(manifest.hosts)
            raise DiscoveryError(f"the group has {count:,} hosts, and limits.max_hosts is {most:,}")

    async def _look_again(self, query: Query, is_called_off: Callable[[], bool]) -> _Watch:
        watch, asked_s = self._watches.setdefault(query, _Watch()), time.monotonic()
        while watch.began_s < asked_s and not is_called_off():
            if time.monotonic() > asked_s + _PATIENCE_S:
                return _Watch(error=_silence(query))
            await asyncio.wait([self._begin(query, watch)], timeout=_TICK_S)
        return watch

    def _begin(self, query: Query, watch: _Watch) -> asyncio.Task[None]:
        """There is one look-up at a time, so that one that hangs does not pile up threads."""
        if watch.task is None or watch.task.done():
            watch.task = asyncio.create_task(self._update(query, watch), name=spelling(query))
        return watch.task

    async def _update(self, query: Query, watch: _Watch) -> None:
        began_s, answer = time.monotonic(), _in_own_thread(query)
        try:
            if not (await asyncio.wait([answer], timeout=_PATIENCE_S))[0]:
                self._note(query, watch, Found(), _silence(query))
            self._note(query, watch, await answer, None)
        except DiscoveryError as error:
            self._note(query, watch, Found(), error)
        finally:
            answer.cancel()
        every_s = self._settings().config.agents.track_every / 1000
        took_s = min(time.monotonic() - began_s, TIMEOUT_S) if watch.began_s else 0
        watch.began_s, watch.due_s = began_s, began_s + max(every_s, took_s / _DUTY)

    def _note(
        self, query: Query, watch: _Watch, found: Found, error: DiscoveryError | None
    ) -> None:
        if error and str(error) != str(watch.error):
            log.warning("A group's hosts cannot be found.", cause=in_daemon_terms(str(error)))
        has_changed, watch.found, watch.error = found != watch.found, found, error
        if has_changed:
            log.info("A group has changed.", query=spelling(query), hosts=len(found.members))
            self.on_change()


def _silence(query: Query) -> DiscoveryError:
    return DiscoveryError(f"{spelling(query)}: no answer in {_PATIENCE_S} s; check what it asks")


def _in_own_thread(query: Query) -> asyncio.Future[Found]:
    """Not in the pool: a dead file server would starve sessions of threads, and block our exit."""
    answer: Future[Found] = Future()
    answer.set_running_or_notify_cancel()

    def work() -> None:
        try:
            answer.set_result(look_up(query))
        except DiscoveryError as error:
            answer.set_exception(error)
        except Exception as error:  # noqa: BLE001  No look-up may end the daemon.
            answer.set_exception(DiscoveryError(f"{spelling(query)}: it broke off ({error!r})"))

    future = asyncio.wrap_future(answer)
    threading.Thread(target=work, name="look-up", daemon=True).start()
    return future
