"""The folder where an agent keeps traces until a coordinator has them."""

import glob
import hashlib
import re
import shutil
import threading
from asyncio import IncompleteReadError, StreamReader
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from xbaton_agent._sources.source import Content, size_of_content
from xbaton_core.failpoints import failpoint
from xbaton_core.files import PendingFile, remove_unfinished, write_whole
from xbaton_core.status import CaptureError, Status, advice_for
from xbaton_core.tasks import in_thread
from xbaton_core.text import format_bytes
from xbaton_protos.agent_pb2 import CaptureReport
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.pieces import write_pieces
from xbaton_xspace._format.wire import FileData, Span

SESSION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
KINETO = ".kineto"

# The job probably writes to the same disk.
_LEAVE_FREE_BYTES = 256 * 10**6
_BLOCK_BYTES = 2 << 20
_PREFIX = "session-"
_REPORT = "report.pb"


class _Draft(FileData):
    """A converter's output, which lies in the spool under a hidden name until it is published."""

    def __init__(self, folder: Path, files: ExitStack) -> None:
        self.pending = files.enter_context(PendingFile(folder / "draft"))
        super().__init__(files.enter_context(self.pending.hidden_path.open("rb")).fileno())


class Spool:
    """One folder for each session, holding its report and a file for each source."""

    def __init__(self, folder: Path, quota_bytes: int) -> None:
        self.folder = folder
        self.quota_bytes = quota_bytes
        self._lock = threading.Lock()

    def trace_path(self, session_id: str, key: str, kind: str = "") -> Path:
        stem = hashlib.sha256(key.encode()).hexdigest()[:16]
        return self._folder(session_id) / f"{stem}{kind}.trace"

    def remove_traces(self, session_id: str, key: str) -> None:
        for kind in "", KINETO:
            self.trace_path(session_id, key, kind).unlink(missing_ok=True)

    async def receive(
        self, session_id: str, files: ExitStack, stream: StreamReader, *, capped: bool = True
    ) -> FileData:
        """Copy a stream to a file that lasts until `files` closes, or raise CaptureError.

        Unless it is `capped`, the file may exceed the quota and use the space left for the job.
        """

        def create() -> _Draft:
            with self._writing(session_id) as folder:
                return _Draft(folder, files)

        def append(block: bytes) -> str | None:
            with self._writing(session_id):
                if capped and (shortage := self._shortage(draft.size + len(block), draft.size)):
                    draft.pending.file.truncate(0)  # At once, so that other traces still fit.
                    return shortage
                failpoint("agent.spool_write")
                draft.size += draft.pending.file.write(block)
                draft.pending.file.flush()
                return None

        draft, size = await in_thread(create), 0
        shortage: str | None = None
        while block := await _read_block(stream):
            size += len(block)  # After a shortage, read on to learn the size for the message.
            shortage = shortage or await in_thread(append, block)
        _require_fit(size, shortage)
        return draft

    def save_trace(
        self, session_id: str, key: str, parts: Sequence[Content], kind: str = ""
    ) -> int:
        """Join the parts into a trace and return its size, or raise CaptureError.

        A first part that `receive` returned is not copied. It evicts no older trace.
        """
        size = sum(map(size_of_content, parts))
        with self._writing(session_id) as folder, ExitStack() as files:
            written = sum(part.size for part in parts if isinstance(part, _Draft))
            _require_fit(size, self._shortage(size, written))
            failpoint("agent.spool_write")
            draft = parts[0] if isinstance(parts[0], _Draft) else _Draft(folder, files)
            pending = draft.pending
            for part in parts:
                if not isinstance(part, FileData):
                    pending.file.write(part)
                elif part is not draft:
                    write_pieces(part, [Span(0, part.size)], pending.file)
            pending.path = self.trace_path(session_id, key, kind)
            pending.publish(durable=False)
        return size

    def save_report(self, session_id: str, report: CaptureReport) -> None:
        self._folder(session_id).mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(self._folder(session_id) / _REPORT, report.SerializeToString(), durable=False)

    def recover(self) -> Iterator[tuple[str, CaptureReport, float]]:
        """Yield each session that an earlier agent left: its id, report and time of saving."""
        for folder in self.folder.glob(f"{_PREFIX}*/"):
            path = folder / _REPORT
            remove_unfinished(folder)
            try:
                report = CaptureReport.FromString(path.read_bytes())
            except (OSError, DecodeError):
                for trace in folder.glob("*.trace"):
                    trace.unlink()
            else:
                yield folder.name.removeprefix(_PREFIX), report, path.stat().st_mtime

    def remove_session(self, session_id: str) -> None:
        shutil.rmtree(self._folder(session_id), ignore_errors=True)

    def _folder(self, session_id: str) -> Path:
        return self.folder / f"{_PREFIX}{session_id}"

    @contextmanager
    def _writing(self, session_id: str) -> Iterator[Path]:
        """Lock the spool, yield the session's folder, and turn errors into CaptureError."""
        failpoint("agent.spool")
        try:
            with self._lock:
                for folder in self.folder, self._folder(session_id):  # A cleaner may remove them.
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                yield folder
        except TraceError as error:
            raise CaptureError(Status.FAILED, f"its trace is unusable: {error}") from None
        except OSError as error:
            advice = advice_for(error, "choose another --spool")
            message = f"the agent cannot write to {self.folder} ({error.strerror}); {advice}"
            raise CaptureError(Status.FAILED, message) from None

    def _shortage(self, size: int, written: int) -> str | None:
        """Describe the limit that a trace of `size` would exceed, given `written` bytes on disk."""
        used = -written
        # Unlike Path.glob, this does not raise when an acknowledged session vanishes under it.
        for pattern in "*.trace", ".*.part":
            for name in glob.iglob(f"{_PREFIX}*/{pattern}", root_dir=self.folder):  # noqa: PTH207
                with suppress(FileNotFoundError):
                    used += (self.folder / name).stat().st_size
        if used + size > self.quota_bytes:
            return (
                f"the agent's spool quota ({format_bytes(used)} of "
                f"{format_bytes(self.quota_bytes)} in use); raise --quota, or capture less"
            )
        free = shutil.disk_usage(self.folder).free + written
        if size + _LEAVE_FREE_BYTES > free:
            return (
                f"in {self.folder}, which has {format_bytes(free)} free and leaves "
                f"{format_bytes(_LEAVE_FREE_BYTES)} to the job; make room, or move --spool"
            )
        return None


def _require_fit(size: int, shortage: str | None) -> None:
    if shortage:
        message = f"its trace of {format_bytes(size)} does not fit {shortage}"
        raise CaptureError(Status.FAILED, message)


async def _read_block(stream: StreamReader) -> bytes:
    try:
        return await stream.readexactly(_BLOCK_BYTES)
    except IncompleteReadError as end:
        return end.partial
