"""Writing files atomically, so that a reader sees a whole file or none."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self


class PendingFile:
    """A file written under a hidden name. It is discarded on exit unless it was published."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.hidden_path = path.with_name(f".xbaton-{secrets.token_hex(6)}.part")
        self.file: BinaryIO = self.hidden_path.open("xb")

    def publish(self, *, durable: bool) -> None:
        """Give the file its name. If `durable`, return only once it would survive a power cut."""
        self.file.flush()
        if durable:
            os.fsync(self.file.fileno())
        self.file.close()
        self.hidden_path.replace(self.path)
        if durable:
            sync_folder(self.path.parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # Flushing to a full disk fails again.
            self.file.close()
        self.hidden_path.unlink(missing_ok=True)


def start_writeback(file: BinaryIO, start: int, size: int) -> None:
    """Start the writeback of bytes just written, so that a later fsync is quick."""
    file.flush()
    if hasattr(os, "posix_fadvise"):
        # Linux writes dirty pages out on this advice, and keeps them, since they are not clean yet.
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), start, size, os.POSIX_FADV_DONTNEED)


def write_whole(path: Path, content: bytes, *, durable: bool) -> None:
    with PendingFile(path) as pending:
        pending.file.write(content)
        pending.publish(durable=durable)


@contextmanager
def reserved_space(folder: Path, size_bytes: int) -> Iterator[Callable[[], None]]:
    """Reserve disk space if possible, and yield a function that releases it early."""
    with ExitStack() as stack:
        if hasattr(os, "posix_fallocate"):
            with suppress(OSError):
                nameless = stack.enter_context(tempfile.TemporaryFile(dir=folder))
                os.posix_fallocate(nameless.fileno(), 0, size_bytes)
        yield stack.close


def remove_unfinished(folder: Path) -> None:
    """Remove the hidden files that a killed writer left. Nobody may be writing to the folder."""
    for path in folder.glob(".xbaton-*.part"):
        path.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot sync a folder.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def scratch_folder(parent: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=parent, prefix=".xbaton-") as folder:
        yield Path(folder)
