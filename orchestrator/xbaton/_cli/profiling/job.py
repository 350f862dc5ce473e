"""Becoming a job's command, with the process state that the command would have had without us."""

import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from xbaton._cli.exits import fail

_CANNOT_RUN, _NOT_FOUND = 126, 127  # A shell's exit statuses.


def original_environment() -> dict[str, str]:
    """Return the environment that we were given, without Python's locale or our gRPC setting."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def require_program(name: str) -> None:
    """Exit as a shell would if there is no such command, before anything is said about the job."""
    if not shutil.which(name):
        if "/" in name and Path(name).exists():
            fail(f"cannot run {name!r}: Permission denied", _CANNOT_RUN)
        hint = f"; try: python {name}" if name.endswith(".py") else ""
        fail(f"cannot run {name!r}: No such file or directory{hint}", _NOT_FOUND)


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    # Python ignores these for itself, and the command would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        fail(f"cannot run {command[0]!r}: {getattr(error, 'strerror', None) or error}", status)
