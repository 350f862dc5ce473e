"""A source that stands for a job which should be there, and is not.

Without it an agent whose job has died would give its host's counters, and pass for healthy. As an
ordinary failed source, it is understood by coordinators of every release.
"""

from xbaton_agent._sources.source import RecordedTrace, RecordRequest, set_failure
from xbaton_core.problems import Problem
from xbaton_core.status import CaptureError, SourceKind, Status
from xbaton_protos.agent_pb2 import SourceReport


class MissingJob:
    """Its status is `unreachable`, like a target that is down, so that --wait waits for it."""

    def __init__(self, key: str, suffix: str, cause: str | Problem) -> None:
        self._key, self._suffix, self._cause = key, suffix, cause

    def blank_report(self) -> SourceReport:
        report = SourceReport(key=self._key, suffix=self._suffix, kind=SourceKind.PROFILER)
        return set_failure(report, CaptureError(Status.UNREACHABLE, self._cause))

    async def check(self, timeout_s: float) -> None:  # noqa: ARG002
        raise CaptureError(Status.UNREACHABLE, self._cause)

    async def record(self, request: RecordRequest) -> RecordedTrace:  # noqa: ARG002
        raise CaptureError(Status.UNREACHABLE, self._cause)
