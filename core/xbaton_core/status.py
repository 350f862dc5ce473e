"""How a host or a source ended."""

import errno
from enum import StrEnum


class Status(StrEnum):
    """From best to worst."""

    OK = "ok"
    EMPTY = "empty"
    BUSY = "busy"
    UNREACHABLE = "unreachable"
    DENIED = "denied"
    TIMED_OUT = "timed_out"
    LOST = "lost"
    FAILED = "failed"


class SourceKind(StrEnum):
    PROFILER = "profiler"
    COUNTERS = "counters"
    STACKS = "stacks"
    DEBUGGER = "debugger"


class CaptureError(Exception):
    """A host or a source gave no data. The message says why, and what to do next."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class SetupError(Exception):
    """A setting is wrong, and nothing was started. The message names it."""


def remedy(error: Exception, otherwise: str) -> str:
    """Any use of a file can run out of descriptors, and then the usual advice misleads."""
    lacks_descriptors = isinstance(error, OSError) and error.errno == errno.EMFILE
    return "raise `ulimit -n`" if lacks_descriptors else otherwise
