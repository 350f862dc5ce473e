"""Where a session's files live: the layout that `xprof --logdir` opens."""

import json
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from xbaton._model.manifest import FORMAT, Manifest
from xbaton._storage.layout import MANIFEST, MERGED_RUN_SUFFIX, REPORT, RUNS, log_folder_of
from xbaton_core.failpoints import failpoint
from xbaton_core.files import remove_unfinished, reserved_space, sync_folder, write_whole
from xbaton_core.locks import locked_folder
from xbaton_core.status import SetupError
from xbaton_core.text import format_bytes
from xbaton_xspace._format.file_types import SUFFIX

# Traces never use the last of the disk, so that the manifest can still be written.
_SPARE_BYTES = 8 * 10**6
# Reserved in case another program fills the disk. A new manifest is written beside the old one,
# so this is room for two.
_HELD_BYTES, _HELD_BYTES_FOR_A_HOST = 64_000, 16_000
_KINETO = "kineto"
_BASE_32 = "0123456789abcdefghjknpqrstuvwxyz"


class NoRoomError(Exception):
    pass


def new_session_id(now_ns: int) -> str:
    """Make an id from the UTC time. It is short, so that XProf's menu shows a "-merged" suffix."""
    moment = datetime.fromtimestamp(now_ns // 10**9, UTC)
    digits = [*divmod(now_ns // 10**6 % 1000, 32), *(secrets.randbelow(32) for _ in range(3))]
    return f"{moment:%Y%m%d-%H%M%S}-{''.join(_BASE_32[digit] for digit in digits)}"


class SessionFolder:
    def __init__(self, root: Path, session_id: str) -> None:
        self.root = root
        self.path = root / RUNS / session_id
        self.merged_path = root / RUNS / f"{session_id}{MERGED_RUN_SUFFIX}" / f"merged{SUFFIX}"
        self.manifest_path = self.path / MANIFEST
        self.report_path = self.path / REPORT
        self._promised_bytes = 0
        self._use_held_room: Callable[[], None] = lambda: None

    @staticmethod
    def root_of(manifest_path: Path, session_id: str) -> Path:
        run = manifest_path.resolve().parent
        if not (root := log_folder_of(run)) or run.name != session_id:
            place = RUNS / session_id
            raise SetupError(f"{run}: the session must lie in DIR/{place}; move it there")
        return root

    @contextmanager
    def claimed(self, hosts: int) -> Iterator[None]:
        """Create and lock the folder, and reserve disk space for the manifest."""
        with locked_folder(self.path, "the session's folder", "another xbaton"):
            sync_folder(self.path.parent)
            for folder in self.path, self.path / _KINETO, self.merged_path.parent:
                remove_unfinished(folder)
            held_bytes = _HELD_BYTES + hosts * _HELD_BYTES_FOR_A_HOST
            with reserved_space(self.path, held_bytes) as self._use_held_room:
                yield

    def trace_path(self, source_name: str) -> Path:
        return self.path / f"{source_name}{SUFFIX}"

    def kineto_path(self, source_name: str) -> Path:
        """Kineto traces have their own folder, since PyTorch's tools read every file in one."""
        return self.path / _KINETO / f"{source_name}.pt.trace.json.gz"

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def save(self, manifest: Manifest, durable: bool = True) -> None:
        failpoint("manifest.write")
        content = f"{manifest.to_json()}\n".encode()
        try:
            write_whole(self.manifest_path, content, durable=durable)
        except OSError:
            self._use_held_room()
            failpoint("manifest.write")
            write_whole(self.manifest_path, content, durable=durable)

    def remove(self) -> None:
        for run in self.merged_path.parent, self.path:
            with suppress(FileNotFoundError):
                shutil.rmtree(run)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    @contextmanager
    def room_for(self, size_bytes: int, free_bytes: int) -> Iterator[None]:
        """Set space aside for a file, or raise NoRoomError."""
        left_bytes = max(0, free_bytes - self._promised_bytes - _SPARE_BYTES)
        if size_bytes > left_bytes:
            needed, left = format_bytes(size_bytes), format_bytes(left_bytes)
            raise NoRoomError(f"it needs {needed}, and {self.root} has only {left} to spare")
        self._promised_bytes += size_bytes
        try:
            yield
        finally:
            self._promised_bytes -= size_bytes


def refuse_newer_format(document: object, known: int, where: object) -> None:
    found = document.get("format") if isinstance(document, dict) else None
    if isinstance(found, int) and found > known:
        raise SetupError(f"{where}: it has format {found}, from a newer xbaton; upgrade this one")


def read_manifest(path: Path) -> Manifest:
    try:
        data = json.loads(path.read_bytes())
        refuse_newer_format(data, FORMAT, path)
        return Manifest.model_validate(data)
    except OSError as error:
        raise SetupError(f"{path}: it cannot be read ({error.strerror})") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "top level"
        raise SetupError(f"{path}: not a session's manifest ({where}: {first['msg']})") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path}: not a session's manifest ({error})") from None
