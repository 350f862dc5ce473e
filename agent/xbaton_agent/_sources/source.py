"""The interface between the agent and each kind of source."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import Protocol

from xbaton_agent._conversions.runner import Receiver
from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.window import Window
from xbaton_core.early_end import EarlyEnd
from xbaton_core.logs import log
from xbaton_core.problems import Code, Problem
from xbaton_core.status import CaptureError, Status, advice_for, failure
from xbaton_protos.agent_pb2 import Cost, SourceReport
from xbaton_protos.profiler_pb2 import ProfileOptions
from xbaton_xspace._format.outline import Outline
from xbaton_xspace._format.wire import FileData

CHECK_TIMEOUT_S = 3.0

Content = bytes | memoryview | FileData


def size_of_content(content: Content) -> int:
    return content.size if isinstance(content, FileData) else len(content)


def attach_problem(report: SourceReport, cause: str | Problem) -> str:
    """Return a problem's sentence, and put its code and values, if any, in the report."""
    if isinstance(cause, Problem) and not cause.has_code(Code.RELAYED):
        report.problems[str(cause)] = json.dumps(asdict(cause))
    return str(cause)


def set_failure(report: SourceReport, error: CaptureError) -> SourceReport:
    report.status, report.errors[:] = error.status, [attach_problem(report, error.problem)]
    return report


@contextmanager
def as_capture_error() -> Iterator[None]:
    """Turn any unexpected error into a CaptureError, so that it fails only one source."""
    try:
        yield
    except CaptureError:
        raise
    except Exception as error:
        log.exception("A source raised an unexpected error.")
        advice = advice_for(error, "see the agent's log, and please report that")
        message = f"the agent could not handle this source ({error!r}); {advice}"
        raise CaptureError(Status.FAILED, message) from None


@dataclass(frozen=True, slots=True)
class RecordRequest:
    options: ProfileOptions
    window: Window
    steps: range
    """If not empty, a source that counts steps records these instead of the window."""
    files: ExitStack
    """Holds open files until the trace is spooled."""
    receive: Receiver
    """Stores a converter's output in the spool."""
    on_stopped: Callable[[], None]
    """Called by a source that counts steps when it stops, which may be after the window."""
    budget_bytes: int
    """The memory that recording may cost a process with the hook, or 0 for no limit."""
    early_end: EarlyEnd
    propose_end: Callable[[int], None]
    """Called by a source with the first step that its budget cannot afford."""
    stack_samples: bool = True
    """Whether a process with the hook samples its Python stacks."""

    async def wait_for_start(self) -> None:
        await self.window.wait_until(self.window.start_ns)
        if self.window.was_stopped:
            raise failure(Code.STOPPED_BEFORE_START, Status.EMPTY)


@dataclass(frozen=True, slots=True)
class RecordedTrace:
    parts: Sequence[Content]
    """Concatenated, the parts are one XSpace."""
    outline: Outline
    """The outline of the first part."""
    own_clock: Reading | None = None
    """The source's clock against the agent's, unless they share one."""
    uncertainty_ns: int = 0
    """How far the events may be from their true time on the source's clock."""
    kineto: FileData | None = None
    steps: range = range(0)
    """The complete steps in the trace, if the source started and stopped between steps."""
    warnings: Sequence[str | Problem] = ()
    stop_ns: int | None = None
    """When recording stopped, if known. The trace's own stop time is taken after the export."""
    cost: Cost | None = None


class TraceSource(Protocol):
    """Each method raises CaptureError for a fault of the source."""

    def blank_report(self) -> SourceReport: ...

    async def check(self, timeout_s: float) -> None:
        """Make sure that the source could record now."""

    async def record(self, request: RecordRequest) -> RecordedTrace: ...
