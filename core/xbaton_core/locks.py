"""Folders that only one process may write to."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xbaton_core.status import SetupError


@contextmanager
def locked_folder(folder: Path, what: str, rival: str, mode: int = 0o777) -> Iterator[None]:
    """Create a folder if needed and lock it for the block, or raise SetupError."""
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise SetupError(f"cannot use {what} {folder} ({error.strerror}); choose another") from None
    try:
        if not os.access(folder, os.W_OK):
            raise SetupError(f"cannot write to {what} {folder}; choose another")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"{rival} is using {what} {folder}") from None
        except OSError:
            pass  # This file system has no locks.
        yield
    finally:
        os.close(descriptor)


def own_folder(folder: Path, flag: str) -> Path:
    """Create a private folder in a shared place such as /tmp, or verify that it is this user's."""
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise SetupError(f"cannot create {folder} ({error.strerror}); give {flag}") from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        raise SetupError(f"{folder} is not a folder of this user's; give {flag}")
    return folder
