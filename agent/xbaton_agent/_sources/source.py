"""What the agent asks of a source, whichever kind it is."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Protocol

import structlog

from xbaton_agent._conversions.runner import Receiver
from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.window import Window
from xbaton_core.early_end import EarlyEnd
from xbaton_core.status import CaptureError, Status, remedy
from xbaton_protos.agent_pb2 import Cost, SourceReport
from xbaton_protos.profiler_pb2 import ProfileOptions
from xbaton_xspace._format.outline import Outline
from xbaton_xspace._format.wire import FileData

log = structlog.get_logger()

CHECK_TIMEOUT_S = 3.0

Content = bytes | memoryview | FileData


def size_of_content(content: Content) -> int:
    return content.size if isinstance(content, FileData) else len(content)


@contextmanager
def as_source_fault() -> Iterator[None]:
    """Turn any unexpected error into a CaptureError, so that it fails only one source."""
    try:
        yield
    except CaptureError:
        raise
    except Exception as error:
        log.exception("A source raised an unexpected error.")
        advice = remedy(error, "see the agent's log, and please report that")
        message = f"the agent could not handle this source ({error!r}); {advice}"
        raise CaptureError(Status.FAILED, message) from None


@dataclass(frozen=True, slots=True)
class Order:
    options: ProfileOptions
    window: Window
    steps: range
    """The steps to record, if they are to bound the capture of a source that counts them."""
    files: ExitStack
    """Closed once the trace is spooled."""
    receive: Receiver
    """Stores a converter's output in the spool."""
    has_stopped: Callable[[], None]
    """For a source that stops between steps, and so not with the window, to say when it has."""
    budget_bytes: int
    """The memory that recording may cost a process with the hook, or 0 for no limit."""
    early_end: EarlyEnd
    propose_end: Callable[[int], None]
    """For a source to name the step at which its budget ends."""


@dataclass(frozen=True, slots=True)
class Recorded:
    parts: Sequence[Content]
    """Joined, they are an XSpace."""
    outline: Outline
    """Of the first part."""
    own_clock: Reading | None = None
    """The source's clock against the agent's, unless they share one."""
    doubt_ns: int = 0
    """How far its events may be from their true time on that clock."""
    kineto: FileData | None = None
    steps: range = range(0)
    """The whole steps in it, if it started and stopped between steps."""
    warnings: list[str] = field(default_factory=list)
    stop_ns: int | None = None
    """When it was told to stop, if that is known. A trace's own stamp comes after the export."""
    cost: Cost | None = None


class Source(Protocol):
    """Each method raises CaptureError for a fault of the source."""

    def blank_report(self) -> SourceReport: ...

    async def check(self, timeout_s: float) -> None:
        """Make sure that it could record now."""

    async def record(self, order: Order) -> Recorded: ...
