"""Recognising exceptions that the job's signal handlers raise inside our code.

Python runs a handler wherever the main thread is, even while that thread starts or stops our
profiler. What the handler raises, such as a timeout or SystemExit, must still reach the job.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from types import FrameType


def is_interruption(error: BaseException) -> bool:
    """Whether a signal handler raised `error`, or it is an exit such as KeyboardInterrupt."""
    entry = error.__traceback__
    while entry and entry.tb_next:
        if _is_handler(entry.tb_next.tb_frame, interrupted=entry.tb_frame):
            return True
        entry = entry.tb_next
    return not isinstance(error, Exception)


def _is_handler(frame: FrameType, interrupted: FrameType) -> bool:
    """Whether `frame` runs an installed handler, or holds the interrupted frame as an argument."""
    for handler in map(_signal.getsignal, _signal.valid_signals()):
        if getattr(handler, "__code__", None) is frame.f_code:
            return True
    values = list(frame.f_locals.values())  # The handler may have uninstalled itself.
    values += [each[-1] for each in values if type(each) is tuple and each]  # *args
    return any(value is interrupted for value in values)
