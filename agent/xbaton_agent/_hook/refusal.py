"""The error that tells the agent why a process gave no trace."""

from __future__ import annotations

from errno import EMFILE


class NoTraceError(Exception):
    """`status` becomes the source's status in the manifest. The message says what to do next."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status

    @classmethod
    def of(cls, error: Exception) -> NoTraceError:
        if isinstance(error, cls):
            return error
        if isinstance(error, OSError):
            remedy = "raise its `ulimit -n`" if error.errno == EMFILE else "set its TMPDIR"
            return cls("failed", f"the process cannot write its trace ({error}); {remedy}")
        cause = repr(error)[:500]
        return cls("failed", f"its profiler failed ({cause}); this version may not be supported")


def job_is_profiling() -> NoTraceError:
    return NoTraceError("busy", "the job's own profiler is active; capture again when it has ended")
