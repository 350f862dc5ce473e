"""Feeding one process's log: reading its ring, asking its hook, and noticing its end."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import psutil

from xbaton_agent._attach import pyspy
from xbaton_agent._attach.process import AttachedProcess, HookReply, ProcessInfo
from xbaton_agent._history.exits import ExitWatch, OomKills
from xbaton_agent._history.logs.process import ProcessLog
from xbaton_agent._history.logs.steps import S
from xbaton_agent._history.ring import RingReader
from xbaton_agent._hook import wire
from xbaton_core.failpoints import failpoint
from xbaton_core.history.stacks import is_loading
from xbaton_core.logs import log
from xbaton_core.status import CaptureError
from xbaton_core.text import printable
from xbaton_protos.history_pb2 import Ending, Frame, Group, Look, ProcessHistory

Spawn = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]

_READ_LOOP_EVERY_NS = 30 * S
_SILENCE_S = 0.3
_GROUPS_TIMEOUT_S = 1.0
# A hook whose socket the job has closed connects again within this time.
_RECONNECT_NS = 2 * S
_MAX_CLOCK_ERROR_NS = S // 10
_MAX_LOADER_WORKERS = 8
# What reading a reply raises if the reply is nonsense.
_BAD_REPLY = (AttributeError, KeyError, OverflowError, TypeError, ValueError)


class WatchedProcess:
    def __init__(
        self, process: AttachedProcess, info: ProcessInfo, keep_ns: int, spawn: Spawn
    ) -> None:
        self.key, self.process, self.info = process.key, process, info
        self.log = ProcessLog(min(info.began_ns or 0, time.monotonic_ns()), keep_ns)
        self.warning: str | None = None
        """Why its history is incomplete."""
        self.gpus = info.gpus
        self._spawn = spawn
        self._exit = ExitWatch(process.visible_pid)
        self._ring: RingReader | None = None
        self._thread: int | None = None
        self._asking: asyncio.Task[Look | None] | None = None
        """At most one request is unanswered, so that none pile up before a silent hook."""
        self._looking: asyncio.Task[None] | None = None
        self._asked_ns = self._loop_read_ns = 0
        self._is_final = False
        self._take_offered_ring()

    @property
    def is_ending(self) -> bool:
        """Whether it has disconnected, and we have yet to learn how it has ended."""
        closed_ns = self.process.closed_ns
        is_recent = closed_ns and time.monotonic_ns() - closed_ns < _RECONNECT_NS + S
        return bool(is_recent) and not self._is_final and not self.log.ending

    def reconnect(self, process: AttachedProcess) -> None:
        self.process, self.log.ending, self._is_final = process, None, False

    def close(self) -> None:
        self._exit.close()
        self._ring = None

    def tick(self, now_ns: int, oom_kills: OomKills, processes: int = 1) -> None:
        """`processes` is how many the host has."""
        if self._is_final:
            return
        self.info = self.process.description or self.info
        self._take_offered_ring()
        self.read_steps()
        self._notice_end(now_ns, oom_kills)
        if self.log.ending or self.process.closed_ns:
            return
        self.log.advance(now_ns)
        if self.log.pauses.wants_look(now_ns) and (not self._looking or self._looking.done()):
            self._looking = self._spawn(self._look_into_pause())
        elif self.log.wants_sample(now_ns, self._asked_ns, processes):
            self._ask(is_sample=True)

    def read_steps(self) -> None:
        try:
            cells, seen = self._ring.read(self.log.steps.seen) if self._ring else (None, 0)
            if cells:
                self.log.add_steps(cells, seen)
        except _BAD_REPLY as error:
            self._give_up_steps(repr(error))

    async def look(self, *, with_groups: bool) -> Look:
        """Find out what the process is doing now: from its hook, or else from outside."""
        failpoint("agent.look")
        process, asking = self.process, self._ask(is_sample=False)
        if not (is_stopped := process.is_suspended):
            await asyncio.wait([asking], timeout=_SILENCE_S)
        look = Look(at_ns=time.monotonic_ns(), state=Look.STOPPED if is_stopped else Look.SILENT)
        if not (asking.done() and (answer := asking.result()) and answer.stack):
            await pyspy.add_stack(look, process.visible_pid, self._thread)
        if not (asking.done() and (answer := asking.result())):
            return look
        answer = Look.FromString(answer.SerializeToString())  # Other callers share the task.
        if not answer.stack:  # Its Python runs without the GIL.
            answer.MergeFrom(Look(stack=look.stack, why_no_stack=look.why_no_stack))
        if with_groups:
            await asyncio.gather(self._add_groups(answer), self._follow_into_loader(answer))
        return answer

    def history(self, since_ns: int) -> ProcessHistory:
        info = self.info
        history = ProcessHistory(
            program=info.program,
            pid=info.pid,
            framework=info.framework,
            rank=info.rank,
            world_size=info.world_size,
            job=info.job,
            folder=info.folder,
            gpus=self.gpus or info.gpus,
        )
        self.log.fill_history(history, since_ns)
        return history

    async def _look_into_pause(self) -> None:
        pause = self.log.pauses.current
        look = await self.look(with_groups=True)
        self.read_steps()
        if self.log.pauses.current is pause and not self.process.closed_ns:
            self.log.pauses.add_look(look)

    def _ask(self, *, is_sample: bool) -> asyncio.Task[Look | None]:
        if not self._asking or self._asking.done():
            self._asked_ns = time.monotonic_ns()
            self._asking = self._spawn(self._ask_hook(with_names=not is_sample))
        return self._asking

    async def _ask_hook(self, *, with_names: bool) -> Look | None:
        asked_ns, has_loop = self._asked_ns, bool(self.log.pauses.loop)
        request = {"do": "look", "names": with_names, "ring": not (self._ring or self.warning)}
        request["loop"] = not has_loop or asked_ns - self._loop_read_ns > _READ_LOOP_EVERY_NS
        with suppress(CaptureError, *_BAD_REPLY), ExitStack() as files:
            reply = await self.process.ask(request, files)
            reply.raise_if_error()
            values, now_ns = reply.values, time.monotonic_ns()
            look = Look(at_ns=now_ns, stack=_frames(values["stack"]), is_idle=values["is_idle"])
            look.cpu_ns = values["cpu_ns"]
            look.names.extend(map(printable, values["names"]))
            self._thread = values["thread"]
            if "loop" in values:
                self.log.pauses.loop, self._loop_read_ns = _frames(values["loop"]), now_ns
            if request["ring"]:
                self._open_ring(reply, asked_ns, now_ns)
            self.log.add_sample(look, abs(values["memory_bytes"]), values["collectives"])
            return look
        return None

    def _take_offered_ring(self) -> None:
        if (offer := self.process.ring_offer) and not (self._ring or self.warning):
            with suppress(*_BAD_REPLY):
                # If its clock is not ours, only a request can measure the difference.
                sent_ns = offer.values["monotonic_ns"]
                if self.process.connected_ns - S <= sent_ns <= time.monotonic_ns():
                    self._open_ring(offer, sent_ns, sent_ns)

    def _open_ring(self, reply: HookReply, asked_ns: int, answered_ns: int) -> None:
        if reply.values["lacks_ring"] and not self.warning:
            self._give_up_steps("the process may not call memfd_create")
        if not (file := reply.files.get(wire.RING)):
            return
        # The monotonic clock is the same for both, unless the job has a time namespace.
        theirs_ns, margin_ns = reply.values["monotonic_ns"], _MAX_CLOCK_ERROR_NS
        is_ours = asked_ns - margin_ns <= theirs_ns <= answered_ns + margin_ns
        ahead_ns = 0 if is_ours else theirs_ns - answered_ns
        try:
            self._ring = RingReader(file.descriptor, ahead_ns)
        except (OSError, ValueError) as error:
            self._give_up_steps(str(error))
        self.log.began_ns = max(1, (self.info.began_ns or 0) - ahead_ns)
        self.read_steps()

    def _give_up_steps(self, cause: str) -> None:
        log.warning("A process's steps cannot be read.", pid=self.info.pid, cause=cause)
        self._ring, self.warning = None, f"its history lacks its steps: {cause}"
        self.log = ProcessLog(self.log.began_ns, self.log.keep_ns)  # Or its step would be overdue.

    async def _add_groups(self, look: Look) -> None:
        if self.info.framework == "pytorch":
            try:
                reply = await self.process.ask_within("groups", _GROUPS_TIMEOUT_S)
                reply.raise_if_error()
                look.groups.extend(Group(**each) for each in reply.values["groups"])
            except (CaptureError, *_BAD_REPLY) as error:
                look.why_no_groups = str(error)

    async def _follow_into_loader(self, look: Look) -> None:
        """If the process waits for a data loader's worker, add that worker's frames."""
        if not (is_loading(look.stack) and self.process.visible_pid):
            return
        with suppress(psutil.Error):
            children = psutil.Process(self.process.visible_pid).children()[:_MAX_LOADER_WORKERS]
            workers = [Look() for _ in children]
            dumps: list[Awaitable[None]] = [
                pyspy.add_stack(worker, child.pid)
                for worker, child in zip(workers, children, strict=True)
            ]
            await asyncio.gather(*dumps)
            if frames := next(filter(None, (_fetching(each.stack) for each in workers)), None):
                stack = [*frames, *Look(stack=look.stack).stack]
                look.ClearField("stack")
                look.stack.extend(stack)

    def _notice_end(self, now_ns: int, oom_kills: OomKills) -> None:
        closed_ns, notice, exit_watch = self.process.closed_ns, self.process.exit_notice, self._exit
        has_left = closed_ns is not None and now_ns - closed_ns > _RECONNECT_NS
        if not (notice or exit_watch.ended_ns or has_left):
            return
        instants_ns = notice and notice[0], closed_ns, exit_watch.ended_ns
        ending = Ending(at_ns=min(each for each in instants_ns if each))
        if notice:
            with suppress(*_BAD_REPLY):
                ending.MergeFrom(_announced(notice[1]))
        if exit_watch.status is not None:
            ending.status = exit_watch.status
        # One that runs on without its socket has become another program.
        ending.is_orderly = bool(notice) or exit_watch.status == 0 or exit_watch.sees_it_run
        if not ending.is_orderly and ending.status in (0, -9):
            ending.is_out_of_memory = oom_kills.are_recent()
        self.log.end(ending)
        self._is_final = bool(exit_watch.ended_ns) or (has_left and not exit_watch.sees_it_run)


def _frames(stack: Sequence[Sequence[Any]]) -> list[Frame]:
    return [
        Frame(function=_valid(function), file=_valid(file), line=max(0, line))
        for function, file, line in stack
    ]


def _valid(text: str) -> str:
    return text if text.isprintable() else printable(text)


def _announced(notice: Mapping[str, Any]) -> Ending:
    exception, stack = printable(notice.get("exception", "")), _frames(notice.get("stack", ()))
    return Ending(status=notice.get("status"), exception=exception, stack=stack)


def _fetching(stack: Sequence[Frame]) -> Sequence[Frame]:
    """The frames with which a data loader's worker is making a batch, if it is."""
    files = [frame.file.endswith("torch/utils/data/_utils/fetch.py") for frame in stack]
    return stack[: files.index(True)] if any(files) else ()
