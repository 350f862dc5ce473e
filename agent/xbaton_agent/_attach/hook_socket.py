"""The Unix socket to which the hooks in a host's processes connect.

A cleaner of temporary files may remove the socket, and then no new job could attach. So the agent
checks the socket every few seconds, and creates it again.
"""

import asyncio
import fcntl
import os
import socket
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from xbaton_agent._attach.process import AttachedProcess
from xbaton_core.locks import own_folder
from xbaton_core.logs import log
from xbaton_core.status import SetupError

_MAX_PATH_BYTES = 107
_MAX_PROCESSES = 2048
_ACCEPT_RETRY_S = 1.0
_CHECK_EVERY_S = 2.0
# A hook tries to attach twice a second.
_ATTACH_WAIT_S = 0.7


class HookSocket:
    def __init__(self) -> None:
        self.processes: list[AttachedProcess] = []
        self.fault: str | None = None
        """Why the socket could not be created again, or None while it works."""
        self.detach_listeners: list[Callable[[AttachedProcess], None]] = []
        """Each is called for a process that has disconnected, before it is unlisted."""
        self._numbers = count(1)
        self._file: _SocketFile | None = None
        self._recreated_at = -_ATTACH_WAIT_S
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def listening(self, path: Path, mode: int, *, is_private: bool) -> Iterator[None]:
        """Listen for the block, or raise SetupError. A private folder must belong to this user."""
        if len(os.fsencode(path)) > _MAX_PATH_BYTES:
            raise SetupError(f"{path}: a socket's path holds at most {_MAX_PATH_BYTES} bytes")
        file = _SocketFile(path, mode, self._accept, is_private=is_private)
        file.open()
        self._file = file
        self._keep_checking()
        try:
            yield
        finally:
            if self._timer:
                self._timer.cancel()
            self._file = None
            file.close()
            for process in list(self.processes):
                process.close()

    async def repair_and_wait(self, timeout_s: float) -> None:
        """Create the socket again if it is gone, and give waiting jobs time to attach."""
        self._repair()
        if (left_s := self._recreated_at + _ATTACH_WAIT_S - time.monotonic()) > 0:
            await asyncio.sleep(min(left_s, timeout_s))

    def _keep_checking(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_CHECK_EVERY_S, self._keep_checking)
        self._repair()

    def _repair(self) -> None:
        if not (file := self._file) or file.is_in_place:
            return
        file.close()
        try:
            file.open()
        except SetupError as error:
            if self.fault is None:
                log.error("The socket was removed, and cannot be made again.", cause=str(error))
            self.fault = str(error)
        else:
            log.warning("The socket was removed, and is made again.", socket=str(file.path))
            self.fault, self._recreated_at = None, time.monotonic()

    def _accept(self, listener: socket.socket) -> None:
        try:
            peer, _ = listener.accept()
        except BlockingIOError:
            return
        except OSError as error:  # Out of file descriptors. An immediate retry would spin.
            log.warning("A process could not attach.", error=str(error))
            asyncio.get_running_loop().remove_reader(listener)
            asyncio.get_running_loop().call_later(_ACCEPT_RETRY_S, self._resume, listener)
            return
        if len(self.processes) >= _MAX_PROCESSES:
            log.warning("Too many processes are attached.", limit=_MAX_PROCESSES)
            peer.close()
            return
        key = f"process-{next(self._numbers)}"
        self.processes.append(AttachedProcess(peer, key, self._detach))

    def _resume(self, listener: socket.socket) -> None:
        if listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _detach(self, process: AttachedProcess) -> None:
        for listener in self.detach_listeners:
            listener(process)
        self.processes.remove(process)


class _SocketFile:
    """A listening socket, and a lock file that shows whether the socket's agent is alive."""

    def __init__(
        self, path: Path, mode: int, accept: Callable[[socket.socket], None], *, is_private: bool
    ) -> None:
        self.path = path
        self._lock_path = Path(f"{path}.lock")
        self._mode = mode
        self._accept = accept
        self._is_private = is_private
        self._folder_mode: int | None = None
        self._created: dict[Path, os.stat_result] = {}
        self._resources = ExitStack()

    @property
    def is_in_place(self) -> bool:
        return self._is_ours(self.path) and self._is_ours(self._lock_path)

    def open(self) -> None:
        """Create the socket and listen on it, or raise SetupError."""
        try:
            self._make_folder()
            self._listen()
        except BlockingIOError:
            self.close()
            raise SetupError(f"another agent is listening on {self.path}") from None
        except OSError as error:
            self.close()
            cause = error.strerror or error
            raise SetupError(f"cannot listen on {self.path} ({cause}); give --socket") from None

    def close(self) -> None:
        if self._is_ours(self.path):  # Another agent may have made its own there.
            with suppress(OSError):
                self.path.unlink()
        self._created.clear()
        self._resources.close()

    def _is_ours(self, path: Path) -> bool:
        try:
            return path in self._created and os.path.samestat(path.lstat(), self._created[path])
        except OSError:
            return False

    def _make_folder(self) -> None:
        folder = self.path.parent
        if self._is_private:
            own_folder(folder, "--socket")
        elif not folder.is_dir():
            folder.mkdir(mode=0o770, parents=True, exist_ok=True)
            if self._folder_mode is not None:  # Restore the removed folder's permissions.
                folder.chmod(self._folder_mode)
        self._folder_mode = stat.S_IMODE(folder.stat().st_mode)

    def _listen(self) -> None:
        path, resources, loop = self.path, self._resources, asyncio.get_running_loop()
        lock = os.open(self._lock_path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o660)
        resources.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if path.is_socket():
            path.unlink()
        elif os.path.lexists(path):
            raise FileExistsError("something else lies there")
        listener = resources.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(os.fspath(path))
        self._created = {path: path.lstat(), self._lock_path: os.fstat(lock)}
        path.chmod(self._mode)  # No race: nobody can connect before listen().
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        loop.add_reader(listener, self._accept, listener)
        resources.callback(loop.remove_reader, listener)
