"""Temporary files for the agent. It gets them open and already deleted, so none is left behind."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from xbaton_agent._hook.refusal import NoTraceError

# The job probably writes to the same disk.
_MIN_FREE_BYTES = 256 * 10**6


class ScratchFolder:
    """A temporary folder, which exists only inside a `with`."""

    def __init__(self, socket_path: str) -> None:
        # Fall back on the socket's volume: a pod's root may be read-only, or evict it when full.
        self._choices = [os.environ.get("TMPDIR") or "/tmp", os.path.dirname(socket_path)]
        self._path = ""

    def parent(self) -> str:
        for folder in self._choices:
            if os.access(folder, os.W_OK):
                status = os.statvfs(folder)
                if status.f_bavail * status.f_frsize >= _MIN_FREE_BYTES:
                    return folder
        raise NoTraceError(
            "failed",
            f"the process cannot write to {' or '.join(self._choices)}, or has less than "
            f"{_MIN_FREE_BYTES // 10**6} MB free there; make room, or set its TMPDIR",
        )

    def __enter__(self) -> str:
        self._path = os.path.join(self.parent(), f".xbaton-{os.urandom(6).hex()}")
        os.mkdir(self._path, 0o700)
        return self._path

    def __exit__(self, *_: object) -> None:
        for folder, _folders, names in os.walk(self._path, topdown=False):
            for name in names:
                os.unlink(os.path.join(folder, name))
            os.rmdir(folder)


def open_for_agent(path: str) -> int:
    """Open a file and make it readable to all, since the agent may reopen it as another user."""
    os.chmod(path, 0o644)
    return os.open(path, os.O_RDONLY)


def write_for_agent(folder: str, name: str, blocks: Iterable[bytes]) -> int:
    sys.audit("xbaton.failpoint", "hook.write")
    with open(path := os.path.join(folder, name), "wb") as file:
        file.writelines(blocks)
    return open_for_agent(path)
