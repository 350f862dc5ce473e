"""Telling an exit from a death. A process that ends without a word to its agent was killed."""

from __future__ import annotations

import os
import sys

from xbaton_agent._hook.history.stacks import stack_of_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MAX_EXCEPTION_CHARS = 500


def before_hard_exit(announce: Callable[[int], None]) -> None:
    """Wrap `os._exit`, which skips exit handlers. The forked workers of multiprocessing use it."""
    hard_exit = os._exit

    def _exit(status: int) -> None:
        try:
            announce(status)
        finally:
            hard_exit(status)

    _exit.__module__, _exit.__qualname__ = "os", "_exit"  # So that it can still be pickled.
    os._exit = _exit  # type: ignore[assignment]


def describe_exit(status: int | None) -> dict[str, object]:
    """Give the status of a hard exit, or else the uncaught exception with which Python exits."""
    if status is not None:
        return {"status": int(status) % 256}
    error = getattr(sys, "last_value", None)
    if error is None or hasattr(sys, "ps1"):  # An interactive session outlives its exceptions.
        return {}
    # Not `str(error)`, which would run the job's code.
    text = next((each for each in error.args if isinstance(each, str)), "")
    summary = f"{type(error).__name__}: {text.strip()}".removesuffix(": ")[:_MAX_EXCEPTION_CHARS]
    return {"exception": summary, "stack": stack_of_error(error.__traceback__)}


def describe_crash() -> dict[str, object]:
    """Describe the exception that has ended the main thread, if one has.

    Our exit handler may never run: Python first waits for other threads, and JAX for other ranks.
    """
    is_exiting = getattr(sys.modules.get("threading"), "_SHUTTING_DOWN", False)
    return describe_exit(None) if is_exiting else {}
