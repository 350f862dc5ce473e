"""Limiting connections, so that file descriptors are left for storing the traces."""

import os
import resource
from collections.abc import Iterable
from contextlib import suppress

from xbaton_core.problems import Code
from xbaton_core.status import Status, failure

# For the transfers under way, the manifest and the merge.
_RESERVED_FOR_FILES = 64


class DescriptorBudget:
    def __init__(self, connected: Iterable[str]) -> None:
        self._connected = set(connected)
        self._limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._left = self._limit
        with suppress(OSError):
            self._left -= len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        self._left -= min(_RESERVED_FOR_FILES, self._left * 2 // 3)

    def reserve(self, address: str) -> None:
        if address in self._connected:
            return
        if self._left <= 0:
            raise failure(Code.TOO_FEW_DESCRIPTORS, Status.UNREACHABLE, limit=self._limit)
        self._connected.add(address)
        self._left -= 1
