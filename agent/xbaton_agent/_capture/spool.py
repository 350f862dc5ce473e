"""The folder where an agent keeps traces until a coordinator has them."""

import glob
import hashlib
import re
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from xbaton_agent._sources.source import Content, size_of_content
from xbaton_core.failpoints import failpoint
from xbaton_core.files import PendingFile, remove_unfinished, write_whole
from xbaton_core.status import CaptureError, Status, remedy
from xbaton_core.text import format_bytes
from xbaton_protos.agent_pb2 import CaptureReport
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.pieces import write_pieces
from xbaton_xspace._format.wire import FileData, Span

SESSION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
KINETO = ".kineto"

# The job probably writes to the same disk.
_LEAVE_FREE_BYTES = 256 * 10**6
_PREFIX = "session-"
_REPORT = "report.pb"


class Spool:
    """One folder for each session, holding its report and a file for each source."""

    def __init__(self, folder: Path, quota_bytes: int) -> None:
        self.folder = folder
        self._quota_bytes = quota_bytes
        self._writing = threading.Lock()

    def trace_path(self, session_id: str, key: str, kind: str = "") -> Path:
        stem = hashlib.sha256(key.encode()).hexdigest()[:16]
        return self._folder(session_id) / f"{stem}{kind}.trace"

    def remove_traces(self, session_id: str, key: str) -> None:
        for kind in "", KINETO:
            self.trace_path(session_id, key, kind).unlink(missing_ok=True)

    def save_trace(
        self, session_id: str, key: str, parts: Sequence[Content], kind: str = ""
    ) -> int:
        """Write a trace and return its size, or raise CaptureError. Nothing is ever evicted."""
        failpoint("agent.spool")
        size = sum(map(size_of_content, parts))
        with self._writing:
            try:
                self._check_room(size)
                self._folder(session_id).mkdir(mode=0o700, parents=True, exist_ok=True)
                failpoint("agent.spool_write")
                with PendingFile(self.trace_path(session_id, key, kind)) as pending:
                    for part in parts:
                        if isinstance(part, FileData):
                            write_pieces(part, [Span(0, part.size)], pending.file)
                        else:
                            pending.file.write(part)
                    pending.publish(durable=False)
            except TraceError as error:
                raise CaptureError(Status.FAILED, f"its trace is unusable: {error}") from None
            except OSError as error:
                advice = remedy(error, "choose another --spool")
                message = f"the agent cannot write to {self.folder} ({error.strerror}); {advice}"
                raise CaptureError(Status.FAILED, message) from None
        return size

    def save_report(self, session_id: str, report: CaptureReport) -> None:
        self._folder(session_id).mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(self._folder(session_id) / _REPORT, report.SerializeToString(), durable=False)

    def recover(self) -> Iterator[tuple[str, CaptureReport, float]]:
        """Yield what an earlier agent left: each session's id, its report, and its time."""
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

    def _check_room(self, size: int) -> None:
        used = 0
        # Unlike Path.glob, this does not raise when an acknowledged session vanishes under it.
        for name in glob.iglob(f"{_PREFIX}*/*.trace", root_dir=self.folder):  # noqa: PTH207
            with suppress(FileNotFoundError):
                used += (self.folder / name).stat().st_size
        what = f"its trace of {format_bytes(size)} does not fit"
        if used + size > self._quota_bytes:
            raise CaptureError(
                Status.FAILED,
                f"{what} the agent's spool quota ({format_bytes(used)} of "
                f"{format_bytes(self._quota_bytes)} in use); raise --quota, or capture less",
            )
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Temporary files get tidied.
        free = shutil.disk_usage(self.folder).free
        if size + _LEAVE_FREE_BYTES > free:
            raise CaptureError(
                Status.FAILED,
                f"{what} in {self.folder}, which has {format_bytes(free)} free and leaves "
                f"{format_bytes(_LEAVE_FREE_BYTES)} to the job; make room, or move --spool",
            )
