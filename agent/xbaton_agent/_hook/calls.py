"""The public functions of xbaton_agent, which a job calls."""

from __future__ import annotations

import os
from time import time_ns

from xbaton_agent._hook.hook import Hook
from xbaton_agent._hook.threads import get_ident

_hook = Hook()
_journal = _hook.journal


def attach(socket: str | os.PathLike[str] | None = None) -> None:
    """Make this process capturable, as `xbaton run` would. Calling it again does nothing.

    `socket` is the agent's, by default the one in XBATON_SOCKET or else the agent's own default.
    """
    _hook.attach(os.fspath(socket) if socket else None)


def step() -> None:
    """Mark the end of a step. From the first call on, steps are no longer found automatically."""
    _hook.end_step()


def is_recording() -> bool:
    """Whether a capture is recording this process now."""
    return _journal.is_open


def is_stepping_thread() -> bool:
    """Whether the calling thread made the last step, so that to block it would stall the job."""
    return _hook.is_stepping_thread()


def add_run_metadata(metadata: object) -> None:
    """Add a TensorFlow RunMetadata or StepStats, or its bytes, to the capture if there is one."""
    _hook.note_work()
    if _journal.is_open:
        serialise = getattr(metadata, "SerializeToString", None)
        content = serialise() if serialise else metadata
        if isinstance(content, bytes):
            _journal.add_run_metadata(content)
        else:
            _journal.warn(f"add_run_metadata was given a {type(metadata).__name__}, and ignored it")


class span:  # noqa: N801  It is used like a function.
    """A stretch of work to show on the timeline: `with span("load", batch=7): ...`."""

    __slots__ = ("_arguments", "_name")

    def __init__(self, name: str, /, **arguments: float | str) -> None:
        self._name = name
        self._arguments = arguments

    def __enter__(self) -> None:
        if not _hook.has_worked:
            _hook.note_work()
        _journal.open_spans[self] = (self._name, self._arguments, get_ident(), time_ns())

    def __exit__(self, *_: object) -> None:
        opened = _journal.open_spans.pop(self, None)
        if _journal.is_open and opened:
            _journal.add_span(opened, time_ns())
