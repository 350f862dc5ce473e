"""How the capture of a host or a source ended, and the errors that say so."""

import errno
from enum import StrEnum

from xbaton_core.problems import Code, Problem, ProblemError, Value, problem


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


# The key of a source ends in this if the source is a history. No kind says so, since a client of an
# earlier release could not read a manifest with a kind that it does not know.
HISTORY_KEY = "/history"
# In a capture, this tells the name of a process's history from that of its trace.
HISTORY_SUFFIX = "-history"


class CaptureError(ProblemError):
    """A host or a source gave no data."""

    def __init__(self, status: Status, cause: str | Problem) -> None:
        super().__init__(cause)
        self.status = status


def failure(code: Code, status: Status = Status.FAILED, **values: "Value | None") -> CaptureError:
    return CaptureError(status, problem(code, **values))


class SetupError(ProblemError):
    """A setting is wrong, and nothing was started. The message names the setting."""


def advice_for(error: Exception, otherwise: str) -> str:
    """Return advice for an error: `otherwise`, unless the process ran out of file descriptors."""
    lacks_descriptors = isinstance(error, OSError) and error.errno == errno.EMFILE
    return "raise `ulimit -n`" if lacks_descriptors else otherwise
