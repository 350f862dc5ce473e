"""The process beside a profiled job: its private agent, and the sessions that are run on that."""

import asyncio
import secrets
import socket
import time
from contextlib import aclosing, suppress
from pathlib import Path

from xbaton._cli.exits import Exit, fail
from xbaton._cli.profiling import messages
from xbaton._cli.profiling.captures import CaptureDecisions, Order, Wishes, has_substance
from xbaton._cli.profiling.results import Result, run_session
from xbaton._cli.profiling.suspicions import Suspicions, shows_trouble
from xbaton._clock import SteadyClock
from xbaton._engine.following import HostFeed
from xbaton._engine.links.connecting import connect
from xbaton._engine.links.link import ConnectionSettings, LinkContext
from xbaton._library.planning import plan_for
from xbaton._model.manifest import Policy
from xbaton._model.ranks import ENDED_STATES
from xbaton_agent._hook.wire import HELPER
from xbaton_agent._serving.server import AgentSettings, serving
from xbaton_agent._sources.registry import SourceRegistry
from xbaton_core.address import Address
from xbaton_core.logs import silence_logging
from xbaton_core.rpc.security import Security
from xbaton_core.status import CaptureError, SetupError
from xbaton_core.tasks import with_helpers
from xbaton_protos.agent_pb2 import FollowRequest

# While the job may be held, each delay is its own.
_EAGER_MS = 50
# Some of a job's processes may outlive it.
_LAST_REPORT_S = 5
# For the last of a host's ranks to attach.
_WAIT_MS = 3000
_SINCE_MS = 600_000
# A result that is older than this when the job ends is repeated.
_SCROLLED_AWAY_NS = 3 * 10**9


def watch(line: socket.socket, agent_socket: Path, wishes: Wishes, out: Path) -> None:
    """Serve a job from its start to its end. `supervise` says what goes over `line`."""
    silence_logging()
    try:
        asyncio.run(_watch(line, agent_socket, wishes, out))
    except (SetupError, CaptureError, OSError) as error:
        fail(f"xbaton cannot watch the job: {error}", Exit.FAILED)


async def _watch(line: socket.socket, agent_socket: Path, wishes: Wishes, out: Path) -> None:
    security = Security(secrets.token_hex())  # Other users can reach a loopback port.
    settings = AgentSettings(
        Address("127.0.0.1", 0),
        socket=agent_socket,
        socket_mode=0o600,
        spool=agent_socket.with_name("spool"),
        grace_s=0,
        security=security,
    )
    registry = SourceRegistry((), (), None)
    reader, writer = await asyncio.open_connection(sock=line)
    async with serving(settings, registry) as address:
        watcher = _Watcher(address, ConnectionSettings(security=security), registry, wishes, out)
        writer.write(b"\n")
        await with_helpers(watcher.run(), watcher.follow(), watcher.await_exit(reader))


class _Watcher:
    def __init__(
        self,
        address: Address,
        connection: ConnectionSettings,
        registry: SourceRegistry,
        wishes: Wishes,
        out: Path,
    ) -> None:
        self._address, self._connection, self._out = address, connection, out
        self._hooks, self._wishes = registry.hooks, wishes
        self._feed = HostFeed(str(address))
        self._captures = CaptureDecisions(wishes)
        self._started_ns = _now_ns()
        self._suspicions = Suspicions(self._started_ns)
        self._places_said: list[str] = []
        self._exit_status: int | None = None
        self._detached = 0
        registry.hooks.detach_listeners.append(self._count_detached)
        self._shown: list[tuple[Result, int]] = []
        """Each result that still holds, and when it was shown."""

    async def run(self) -> None:
        is_shown, _ = await asyncio.gather(self._capture(), self._diagnose_trouble())
        if not is_shown:
            has_python = bool(self._detached or self._hooks.processes)
            messages.say_not_captured(self._wishes, self._captures.last_step, has_python=has_python)
        messages.remind_of([it for it, ns in self._shown if _now_ns() - ns > _SCROLLED_AWAY_NS])

    async def follow(self) -> None:
        shared = LinkContext("", self._connection, SteadyClock(), 1)
        request = FollowRequest(every_ms=2 * _EAGER_MS)
        async with aclosing(await connect(self._address, shared)) as link:
            raise await self._feed.follow(link, request, shared.clock, lambda: None)

    async def await_exit(self, reader: asyncio.StreamReader) -> None:
        while (line := await reader.readline()) == b"\n":
            self._suspicions.note_request_to_end(_now_ns())
        if not line:
            raise SystemExit(Exit.FAILED)  # Our parent was killed, and the job with it.
        self._exit_status = int(line)

    async def _capture(self) -> bool:
        """Capture the job when that is due, and return whether any result was shown."""
        decisions, is_shown = self._captures, False
        fallback: Result | None = None  # The latest trial with a report, but too few steps.
        while not decisions.is_done and self._exit_status is None:
            order = decisions.next_order(self._feed.processes, self._frameworks(), _now_ns())
            if not order:
                await asyncio.sleep(_EAGER_MS / 1000)
                continue
            result = await self._run_capture(order)
            if shows_trouble(result.report):
                decisions.settle(order, None, _now_ns())
                await self._show_trouble(result, is_capture=True)
                is_shown = True
                continue
            report = result.report if has_substance(order, result.report) else None
            is_due = decisions.settle(order, report, _now_ns())
            # A capture that the job's end has left empty is no failure to tell of.
            if is_due and (report or result.failure or self._exit_status is None):
                self._show_capture(result, is_trial=order.is_trial)
                is_shown = True
                continue
            spare, fallback = (fallback, result) if report else (result, fallback)
            if spare:
                await spare.discard()
        if not is_shown:
            await self._await_last_report()
        decisions.observe(self._feed.processes)
        if fallback and not (is_shown or decisions.last_step):
            self._show_capture(fallback, is_trial=True)
            return True
        if fallback:
            await fallback.discard()
        return is_shown

    async def _run_capture(self, order: Order) -> Result:
        def should_stop() -> bool:
            self._captures.observe(self._feed.processes)
            is_needless = order.is_trial and self._captures.last_step > 0
            return is_needless or self._exit_status is not None

        wait_ms = _WAIT_MS if order.steps else 0
        policy = Policy(
            steps=order.steps,
            first_step=order.first_step,
            wait_ms=wait_ms,
            job_budget_bytes=self._wishes.job_budget_bytes,
        )
        plan = plan_for([str(self._address)], policy, str(self._out), order.duration_ms)
        return await run_session(plan, self._connection, should_stop)

    def _show_capture(self, result: Result, *, is_trial: bool) -> None:
        messages.show_capture(result, self._wishes, is_trial=is_trial)
        self._note_shown(result)

    async def _diagnose_trouble(self) -> None:
        suspicions = self._suspicions
        while self._exit_status is None:
            if suspicions.observe(self._feed.processes, _now_ns()):
                self._take_back_hang()
            if suspicions.is_due(_now_ns()):
                await self._diagnose()
            await asyncio.sleep(2 * _EAGER_MS / 1000)
        if any(shows_trouble(result.report) for result, _ in self._shown):
            await self._await_last_report()
            if suspicions.has_resumed_and_ended(self._feed.processes):
                self._take_back_hang()
        if suspicions.is_due_at_exit(self._exit_status):
            await self._diagnose()

    async def _diagnose(self) -> None:
        self._suspicions.begin(self._feed.processes, _now_ns())
        plan = plan_for([str(self._address)], Policy(since_ms=_SINCE_MS), str(self._out))
        result = await run_session(plan, self._connection)
        await self._show_trouble(result, is_capture=False)
        # Without steps, a process alone that hangs cannot be told from one that is still starting.
        is_stepless = not (self._captures.last_step or self._captures.infers_steps)
        if is_stepless and result.report and not shows_trouble(result.report):
            places = [group.text for group in result.report.stacks]
            if places and places != self._places_said and self._exit_status is None:
                messages.say_whereabouts(places, _now_ns() - self._started_ns)
                self._places_said = places

    async def _show_trouble(self, result: Result, *, is_capture: bool) -> None:
        """A capture and a diagnosis may both find a hang or a death. It is shown once."""
        if self._suspicions.settle(result.report):
            messages.show_diagnosis(result)
            self._note_shown(result)
        elif is_capture:
            messages.say_cut_short(result)
        else:
            await result.discard()

    def _take_back_hang(self) -> None:
        messages.say_resumed()
        self._shown = [each for each in self._shown if not shows_trouble(each[0].report)]

    async def _await_last_report(self) -> None:
        """Once the job has ended, wait until the agent has reported its last steps."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPORT_S):
                await asyncio.sleep(4 * _EAGER_MS / 1000)
                while any(it.state not in ENDED_STATES for it in self._feed.processes):  # noqa: ASYNC110
                    await asyncio.sleep(_EAGER_MS / 1000)

    def _note_shown(self, result: Result) -> None:
        self._shown.append((result, _now_ns()))

    def _count_detached(self, _: object) -> None:
        self._detached += 1

    def _frameworks(self) -> set[str]:
        described = [each.description for each in self._hooks.processes if each.description]
        found = {each.framework for each in described if each.role != HELPER}
        return found - {"python"} or found


def _now_ns() -> int:
    return time.monotonic_ns()
