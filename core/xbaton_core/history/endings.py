"""Judging and describing how a process ended."""

import signal
from contextlib import suppress

from xbaton_protos.history_pb2 import Ending

# A shell, and many a handler, turn a signal into this plus its number.
_SIGNAL_BASE = 128
_REQUESTS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def is_normal(ending: Ending) -> bool:
    """Whether the job's code ran to its end. A crash as Python then shuts down changes nothing."""
    return ending.is_orderly and not ending.exception and ending.status <= 0


def was_asked(ending: Ending) -> bool:
    """Whether somebody told the process to end: a user, a scheduler or its launcher."""
    is_signal = -ending.status in _REQUESTS or ending.status - _SIGNAL_BASE in _REQUESTS
    return is_signal or ending.exception.startswith("KeyboardInterrupt")


def is_death(ending: Ending) -> bool:
    return not (is_normal(ending) or was_asked(ending))


def describe_ending(ending: Ending, *, is_plural: bool = False) -> str:
    """Return words that can follow the process's name."""
    killed = "were killed" if is_plural else "was killed"
    if ending.exception:
        return f"raised {ending.exception}"
    if is_normal(ending):
        return "exited"
    if ending.status > 0:
        return f"exited with status {ending.status}"
    if ending.is_out_of_memory:
        return f"{killed} by the kernel for lack of memory"
    with suppress(ValueError):
        return f"{killed} by {signal.Signals(-ending.status).name}"
    return f"{killed}, or crashed"
