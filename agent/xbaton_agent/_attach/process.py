"""The agent's connection to one process with the hook. _hook/wire.py lists the requests."""

import asyncio
import json
import os
import socket
import stat
import struct
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self

import psutil

from xbaton_agent._hook import wire
from xbaton_core.logs import log
from xbaton_core.problems import Code
from xbaton_core.status import CaptureError, Status, failure
from xbaton_core.text import printable
from xbaton_xspace._format.wire import FileData

_MAX_FILES = 8
_NO_DESCRIPTORS = "the agent has no file descriptor left to take its trace; raise its `ulimit -n`"


@dataclass(frozen=True, slots=True)
class ProcessInfo:
    """What a hook reports about its process."""

    protocol: int
    pid: int
    """In the process's own PID namespace, which may differ from the agent's."""
    parent: int
    program: str
    role: str
    framework: str
    rank: int | None
    world_size: int | None
    local_world_size: int | None
    dumps: Mapping[str, int]
    warnings: tuple[str, ...]
    keeps_budget: bool = False
    has_steps: bool = False
    held_at: int = 0
    """The step before which it waits for `xbaton profile`, or 0."""
    began_ns: int | None = None
    """When the hook began, on its monotonic clock. None if it keeps no history."""
    job: str = ""
    folder: str = ""
    gpus: tuple[str, ...] = ()

    @classmethod
    def of(cls, message: Mapping[str, Any]) -> Self:
        def number(name: str) -> int | None:
            value = message.get(name)
            return value if isinstance(value, int) and 0 <= value < 2**31 else None

        return cls(
            protocol=number("protocol") or 0,
            pid=number("pid") or 0,
            parent=number("parent") or 0,
            program=printable(message["program"]),
            role=printable(message["role"]),
            framework=printable(message["framework"]),
            rank=number("rank"),
            world_size=number("world_size"),
            local_world_size=number("local_world_size"),
            dumps={str(folder): int(kept) for folder, kept in message["dumps"].items()},
            warnings=tuple(map(printable, message["warnings"])),
            keeps_budget=bool(message.get("keeps_budget")),
            has_steps=bool(message.get("has_steps")),
            held_at=int(message.get("held_at", 0)) % 2**62,
            began_ns=int(message["began_ns"]) % 2**62 if "began_ns" in message else None,
            job=printable(message.get("job", "")),
            folder=printable(message.get("folder", "")),
            gpus=tuple(map(printable, message.get("gpus", ()))),
        )


@dataclass(slots=True)
class HookReply:
    values: dict[str, Any]
    files: dict[str, FileData] = field(default_factory=dict)

    def raise_if_error(self) -> None:
        if "error" in self.values:
            known = (each for each in Status if each == self.values.get("status") != Status.OK)
            raise CaptureError(next(known, Status.FAILED), printable(str(self.values["error"])))


class AttachedProcess:
    def __init__(
        self, peer: socket.socket, key: str, on_close: Callable[["AttachedProcess"], None]
    ) -> None:
        self.key = key
        self.description: ProcessInfo | None = None
        self.heard_at = time.monotonic()
        self.on_notice: Callable[[Mapping[str, Any]], None] | None = None
        self.exit_notice: tuple[int, Mapping[str, Any]] | None = None
        """When the hook said that the process is exiting, and what it said."""
        self.ring_offer: HookReply | None = None
        """The ring, if the hook has sent it unasked."""
        self.connected_ns = time.monotonic_ns()
        self.closed_ns: int | None = None
        self.is_watched = False
        """Its history is being kept."""
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        self.visible_pid: int = struct.unpack("3i", credentials)[0]
        """The PID in the agent's namespace, or 0 if the process is invisible there."""
        self._peer = peer
        self._on_close = on_close
        self._offered_files = ExitStack()
        self._ids = count(1)
        self._waiting: dict[int, tuple[asyncio.Future[HookReply | None], ExitStack | None]] = {}
        peer.setblocking(False)
        asyncio.get_running_loop().add_reader(peer, self._read)

    @property
    def is_suspended(self) -> bool:
        """Whether a signal has stopped the process. False if the process is invisible."""
        try:
            return psutil.Process(self.visible_pid).status() == psutil.STATUS_STOPPED
        except psutil.Error:
            return False

    async def ask(self, request: Mapping[str, object], files: ExitStack | None = None) -> HookReply:
        """Send a request and return the hook's reply, whose descriptors `files` will close."""
        number = next(self._ids)
        future: asyncio.Future[HookReply | None] = asyncio.get_running_loop().create_future()
        self._waiting[number] = future, files
        try:
            self.tell({**request, "id": number})
            if (answer := await future) is None:
                raise failure(Code.PROCESS_ENDED, Status.LOST)
        finally:
            del self._waiting[number]
        return answer

    async def ask_within(self, what: str, timeout_s: float) -> HookReply:
        try:
            async with asyncio.timeout(timeout_s):
                return await self.ask({"do": what})
        except TimeoutError:
            raise silence_error(Status.UNREACHABLE, timeout_s) from None

    def tell(self, request: Mapping[str, object]) -> None:
        try:
            self._peer.send(json.dumps({"id": 0, **request}).encode(), socket.MSG_NOSIGNAL)
        except BlockingIOError:
            raise silence_error(Status.UNREACHABLE, time.monotonic() - self.heard_at) from None
        except OSError:
            self._read()  # The process may have replied before it exited.
            raise failure(Code.PROCESS_ENDED, Status.LOST) from None

    def close(self) -> None:
        if self._peer.fileno() < 0:
            return
        asyncio.get_running_loop().remove_reader(self._peer)
        self._peer.close()
        self.closed_ns = time.monotonic_ns()
        for future, _ in self._waiting.values():
            if not future.done():
                future.set_result(None)
        self._on_close(self)
        self.ring_offer = None
        self._offered_files.close()

    def _read(self) -> None:
        while True:
            try:
                packet, descriptors, flags, _ = socket.recv_fds(
                    self._peer, wire.MAX_PACKET_BYTES, _MAX_FILES
                )
            except BlockingIOError:
                return
            except ConnectionResetError:
                continue  # The process exited with a request unread. Its replies can still be read.
            except OSError:
                packet, descriptors = b"", []
            if not packet:
                self.close()
                return
            with ExitStack() as files:
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                    files.callback(os.close, descriptor)
                try:
                    message = json.loads(packet)
                    if flags & socket.MSG_CTRUNC and len(descriptors) < _MAX_FILES:
                        message, descriptors = {"id": message.get("id", 0)}, []
                        message["error"] = _NO_DESCRIPTORS
                    self._dispatch(message, descriptors, files)
                except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
                    log.warning("A process sent nonsense.", pid=self.visible_pid, error=repr(error))
                    self.close()

    def _dispatch(self, message: dict[str, Any], descriptors: list[int], files: ExitStack) -> None:
        self.heard_at = time.monotonic()
        if "role" in message:
            self.description = ProcessInfo.of(message)
        if "exit" in message and not self.exit_notice:
            self.exit_notice = time.monotonic_ns(), message["exit"]
        if "news" in message and self.on_notice:
            self.on_notice(message)
        if "news" in message and descriptors and not self.ring_offer:
            self.ring_offer = HookReply(message, _files_of(message, descriptors))
            self._offered_files.enter_context(files.pop_all())
        future, owner = self._waiting.get(message.get("id", 0), (None, None))
        if future and not future.done():
            answer = HookReply(message)
            if owner is not None:
                answer.files = _files_of(message, descriptors)
                owner.enter_context(files.pop_all())
            future.set_result(answer)


def _files_of(message: Mapping[str, Any], descriptors: list[int]) -> dict[str, FileData]:
    if not all(stat.S_ISREG(os.fstat(each).st_mode) for each in descriptors):
        raise ValueError("not a regular file")
    return dict(zip(message.get("files", ()), map(FileData, descriptors), strict=True))


def silence_error(status: Status, for_s: float) -> CaptureError:
    return failure(Code.PROCESS_SILENT, status, silent_ns=round(for_s * 1e9))
