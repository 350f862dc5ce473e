"""What the daemon asks of a viewer, and what the viewer answers.

Each message is a pickle, after its length.
"""

import pickle
import struct
from dataclasses import dataclass
from pathlib import Path

from xbaton._model.manifest import Manifest
from xbaton._traces.places import StoredTrace

LENGTH = struct.Struct("<Q")


@dataclass(frozen=True, slots=True)
class WindowJob:
    """Answered with a TimelineWindow, as gzipped JSON."""

    session_id: str
    traces: dict[str, StoredTrace | str]
    origin_ns: int | None
    stretch_ns: tuple[int, int] | None
    """None for all that the traces cover."""
    width: int
    rows: int


@dataclass(frozen=True, slots=True)
class PageJob:
    """Answered with the session's page, as a MadeFile."""

    manifest: Manifest
    run: Path
    report: bytes
    """As gzipped JSON."""


@dataclass(frozen=True, slots=True)
class PerfettoJob:
    """Answered with a trace of these sources for Perfetto, as a MadeFile."""

    manifest: Manifest
    run: Path
    sources: frozenset[str]


Job = WindowJob | PageJob | PerfettoJob


@dataclass(frozen=True, slots=True)
class MadeFile:
    path: Path
    """It lasts until the viewer's next job."""
    digest: str


@dataclass(frozen=True, slots=True)
class Refusal:
    """The job cannot be done, for a reason that the user should read."""

    message: str


@dataclass(frozen=True, slots=True)
class Crash:
    traceback: str


def framed(message: object) -> bytes:
    content = pickle.dumps(message)
    return LENGTH.pack(len(content)) + content


def gather_command(session_id: str) -> str:
    return f"xbaton sessions gather {session_id}"
