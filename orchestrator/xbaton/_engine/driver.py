"""Executing the state machine's instructions, and posting the results back to it as events."""

import asyncio
import gzip
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, assert_never, cast

from xbaton._engine.analysing import Analyse, AnalysisError
from xbaton._engine.links.descriptors import DescriptorBudget
from xbaton._engine.links.link import Link, LinkContext, LinkFactory, RecordOrder, TrackableLink
from xbaton._engine.storing import TraceTransfers
from xbaton._model.manifest import HostKind
from xbaton._session import events as ev
from xbaton._session.budget import budget_bytes
from xbaton._session.host import Host
from xbaton._session.machine import SessionMachine
from xbaton._storage.bucket import StorageError
from xbaton._storage.folder import NoRoomError
from xbaton._storage.session_storage import SessionStorage
from xbaton._storage.summary_file import SummaryFile
from xbaton_core.address import Address
from xbaton_core.clock.window import Window
from xbaton_core.early_end import EarlyEnd
from xbaton_core.failpoints import failpoint
from xbaton_core.problems import Code, problem
from xbaton_core.retry import retry
from xbaton_core.status import CaptureError, Status, advice_for, failure
from xbaton_core.tasks import in_thread, map_concurrently
from xbaton_protos.profiler_pb2 import ProfileOptions
from xbaton_xspace._errors import TraceError

_MAX_ACKNOWLEDGEMENTS = 128
_MAX_POSTPONEMENTS = 3
_NO_HOST = ""


class Driver:
    def __init__(
        self,
        session: SessionMachine,
        options: ProfileOptions,
        storage: SessionStorage,
        shared: LinkContext,
        factory: LinkFactory,
        analyse: Analyse,
    ) -> None:
        self.received_bytes: dict[str, dict[str, int]] = defaultdict(dict)
        """By address and source key."""
        self._session = session
        self._options = options
        self._storage = storage
        self._shared = shared
        self._factory = factory
        self._run_analysis = analyse
        self._summaries = SummaryFile(storage.folder.path)
        self._events: asyncio.Queue[ev.Event] = asyncio.Queue()
        self._links: dict[str, Link] = {}
        self._tasks: dict[str, set[asyncio.Task[None]]] = defaultdict(set)
        self._window: Window | None = None
        self._early_end = EarlyEnd()
        self._transfers = TraceTransfers(storage, verifies=session.policy.verify)
        self._descriptors = DescriptorBudget(connected=shared.tracked)
        self._saving = asyncio.Lock()
        self._is_saved = True
        self.armed = asyncio.Event()
        """Set once the start is final and saved. No host is told to record before then."""
        if session.start_ns is not None:
            self.armed.set()

    def post(self, event: ev.Event) -> None:
        failpoint("session.event")
        self._events.put_nowait(event)

    async def run(self) -> None:
        """Return once every host has ended."""
        failpoint("session.run")
        async with asyncio.TaskGroup() as group:
            watch = group.create_task(self._shared.watch_own_clock(), name="own clock")
            event: ev.Event = ev.Tick()
            while True:
                for instruction in self._session.handle(event, self._shared.clock.now_ns()):
                    self._execute(instruction, group)
                if self._session.is_finished:
                    break
                event = await self._next_event()
            watch.cancel()
            for address in self._tasks:
                self._cancel(address)
        await in_thread(self._summaries.remove)
        await in_thread(self._transfers.remove_unlisted, self._session.records)

    async def acknowledge(self) -> None:
        """Let agents free the stored traces. Call this only once a saved manifest lists them."""

        async def release(host: Host) -> None:
            keys = [key for key, each in host.sources.items() if self._storage.is_safe(each.record)]
            if host.kind is HostKind.AGENT and (keys or host.reported_all):
                is_optional = host.leaves_traces and host.status is Status.OK
                await self._link_to(host.address).acknowledge(keys, rest_is_optional=is_optional)

        await map_concurrently(release, self._session.hosts.values(), _MAX_ACKNOWLEDGEMENTS)

    async def aclose(self) -> None:
        await asyncio.gather(*(link.aclose() for link in self._links.values()))

    async def _next_event(self) -> ev.Event:
        tick_ns = self._session.next_tick_ns()
        wait_s = None if tick_ns is None else (tick_ns - self._shared.clock.now_ns()) / 1e9
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                return await self._events.get()
        return ev.Tick()

    def _execute(self, instruction: ev.Instruction, group: asyncio.TaskGroup) -> None:
        match instruction:
            case ev.Prepare(address):
                self._spawn(group, address, self._prepare(address))
            case ev.Record(address):
                self._open_window()  # Before a stop can shorten `session.window`.
                self._spawn(group, address, self._record(instruction))
            case ev.Summarise(address):
                self._spawn(group, address, self._summarise(instruction))
            case ev.Analyse():
                self._spawn(group, _NO_HOST, self._analyse())
            case ev.Fetch(address):
                self._spawn(group, address, self._fetch(instruction))
            case ev.StopRecording():
                self._open_window().stop()
            case ev.EndAtStep(end_step):
                self._early_end.lower_to(end_step)
            case ev.Drop(address):
                self._cancel(address)
                group.create_task(self._release_server(address), name=f"release {address}")
            case ev.Save():
                self._is_saved = False
                group.create_task(self._save(), name="save")
            case _:
                assert_never(instruction)

    def _spawn(
        self, group: asyncio.TaskGroup, address: str, work: Coroutine[Any, Any, None]
    ) -> None:
        task = group.create_task(self._fail_host_on_error(address, work), name=address)
        self._tasks[address].add(task)
        task.add_done_callback(self._tasks[address].discard)
        task.add_done_callback(lambda _: work.close())  # The task may be cancelled unstarted.

    def _cancel(self, address: str) -> None:
        for task in self._tasks[address]:
            task.cancel()

    async def _fail_host_on_error(self, address: str, work: Coroutine[Any, Any, None]) -> None:
        """An error fails only this host, so that the other hosts' data is kept."""
        try:
            await work
        except CaptureError as error:
            self.post(ev.HostFailed(address, error.status, error.problem))
        except Exception as error:  # noqa: BLE001
            cause = problem(Code.BUG_WITH_HOST, error=repr(error))
            self.post(ev.HostFailed(address, Status.FAILED, cause))

    def _open_window(self) -> Window:
        if self._window is None:
            start_ns, stop_ns = self._session.window
            clock, duration_ms = self._shared.clock, (stop_ns - start_ns) // 10**6
            monotonic_start_ns = clock.to_monotonic_ns(start_ns)
            self._window = Window(monotonic_start_ns, duration_ms, clock.base.monotonic_ns)
        return self._window

    def _link_to(self, address: str) -> Link:
        """A host without a link is an agent that an earlier coordinator prepared."""
        if address not in self._links:
            self._links[address] = self._factory.to_agent(Address.parse(address), self._shared)
        return self._links[address]

    async def _prepare(self, address: str) -> None:
        async def attempt() -> ev.Prepared:
            if earlier := self._links.pop(address, None):
                await earlier.aclose()
            self._links[address] = await self._factory.connect(Address.parse(address), shared)
            return await self._links[address].prepare()

        def is_our_freeze(error: CaptureError) -> bool:
            was_frozen = shared.freezes.since_s(began_s) > shared.connection.timeout_s / 2
            return was_frozen and error.status is Status.UNREACHABLE

        shared, began_s = self._shared, asyncio.get_running_loop().time()
        self._descriptors.reserve(address)
        self.post(await retry(attempt, CaptureError, [0], is_our_freeze))

    async def _record(self, instruction: ev.Record) -> None:
        await self.armed.wait()
        address = instruction.address
        self._descriptors.reserve(address)
        order = RecordOrder(
            self._options,
            self._open_window(),
            host_start_ns=self._session.window[0] + instruction.offset_ns,
            offset_ns=instruction.offset_ns,
            round_trip_ns=instruction.round_trip_ns,
            leased=self._session.timing.is_open_ended,
            resumed=address not in self._links,
            steps=self._session.steps,
            budget_bytes=budget_bytes(self._session.policy),
            stack_samples=self._session.policy.stack_samples,
            early_end=self._early_end,
        )
        await self._link_to(address).record(order, self.post)

    async def _summarise(self, order: ev.Summarise) -> None:
        async def save(summaries: dict[str, bytes]) -> None:
            try:
                await in_thread(self._summaries.append, summaries)
            except OSError as error:
                raise _fetch_failure(error, None) from None

        link = cast("TrackableLink", self._links[order.address])
        self.post(ev.Summarised(order.address, await link.summarise(order, save)))

    async def _analyse(self) -> None:
        try:
            self.post(await self._make_report())
        except (AnalysisError, NoRoomError, OSError, StorageError) as error:
            self.post(ev.AnalysisFailed(str(error)))
        except Exception as error:  # noqa: BLE001  The session would wait for ever.
            self.post(ev.AnalysisFailed(repr(error)))

    async def _make_report(self) -> ev.Analysed:
        failpoint("session.early_analysis")
        session, storage = self._session, self._storage
        sources = (each for host in session.hosts.values() for each in host.sources.values())
        traces = [each.record for each in sources if each.record.file and not each.is_summarised]
        await storage.download_traces(traces, with_kineto=False)
        result = await self._run_analysis(session.manifest(), storage.folder.path)
        if not (result.summary and result.report):
            raise AnalysisError(result.absence)
        report_file = await storage.save_report(await in_thread(gzip.decompress, result.report))
        return ev.Analysed(result.summary, report_file, result.suspects)

    async def _fetch(self, order: ev.Fetch) -> None:
        progress = partial(self.received_bytes[order.address].__setitem__, order.key)
        try:
            self.post(await self._transfers.store(order, self._links[order.address], progress))
        except Exception as error:  # noqa: BLE001  The host's other traces are still fetched.
            failed = _fetch_failure(error, self._session.hosts[order.address].kind)
            self.post(ev.FetchFailed(order.address, order.key, failed.status, failed.problem))
        await self._release_server(order.address)

    async def _release_server(self, address: str) -> None:
        """Free the memory that a bare server's reply holds, so that the next reply fits."""
        host = self._session.hosts.get(address)
        if host and host.kind is HostKind.SERVER and (link := self._links.pop(address, None)):
            await link.aclose()

    async def _save(self) -> None:
        async with self._saving:
            if self._is_saved:
                return
            self._is_saved = True
            # Hosts wait only for a save without fsync, which survives a crash of the process.
            await (self._write(durable=False) if self.armed.is_set() else self._save_start())
            await self._write(durable=True)

    async def _save_start(self) -> None:
        """Save the start before arming any host, so that a successor knows who may be recording.

        Waiting for a slow disk or database would make the hosts late, and not waiting would lose
        the session if we died. So a start that took too long to save is moved, and saved again.
        """
        clock = self._shared.clock
        for postponements_left in reversed(range(_MAX_POSTPONEMENTS + 1)):
            began_ns = clock.now_ns()
            await self._write(durable=False)
            now_ns = clock.now_ns()
            save_ns = now_ns - began_ns
            if not (postponements_left and self._session.postpone_if_late(now_ns, save_ns)):
                break
            self._window = None
            self._open_window()
        self.armed.set()

    async def _write(self, *, durable: bool) -> None:
        manifest = self._session.manifest()
        if manifest.has_ended:  # The coordinator saves the final state itself, after the merge.
            return
        # The capture goes on despite a broken disk. The final save reports one that stays broken.
        with suppress(OSError):
            await self._storage.save(manifest, durable=durable)


def _fetch_failure(error: Exception, kind: HostKind | None) -> CaptureError:
    if isinstance(error, CaptureError):
        return error
    if isinstance(error, TraceError):
        return failure(Code.TRACE_UNUSABLE, cause=str(error))
    if not isinstance(error, NoRoomError | OSError):
        return failure(Code.BUG_WITH_TRACE, error=repr(error))
    cause = str(error.strerror if isinstance(error, OSError) else error)
    hint = problem(Code.STILL_ON_AGENT) if kind is HostKind.AGENT else None
    advice = advice_for(error, "make room")
    return failure(Code.TRACE_NOT_STORED, cause=cause, advice=advice, hint=hint)
