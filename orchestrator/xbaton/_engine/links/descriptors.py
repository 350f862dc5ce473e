"""Keeping connections from taking the file descriptors that storing their traces needs."""

import os
import resource
from collections.abc import Iterable
from contextlib import suppress

from xbaton_core.status import CaptureError, Status

# For the transfers under way, the manifest and the merge.
_FOR_FILES = 64


class Descriptors:
    def __init__(self, connected: Iterable[str]) -> None:
        self._served = set(connected)
        self._limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._left = self._limit
        with suppress(OSError):
            self._left -= len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        self._left -= min(_FOR_FILES, self._left * 2 // 3)

    def set_aside_for(self, address: str) -> None:
        if address in self._served:
            return
        if self._left <= 0:
            raise CaptureError(
                Status.UNREACHABLE,
                f"the coordinator may open only {self._limit} files, too few to connect to this "
                "host too; raise `ulimit -n`",
            )
        self._served.add(address)
        self._left -= 1
