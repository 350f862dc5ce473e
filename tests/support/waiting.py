"""Waiting for a condition that real processes bring about."""

import inspect
import os
import signal
import sys
import time

import pytest

# It only ends a wait that has failed, so it is far longer than any that succeeds.
PATIENCE_S = 120
_SENT_BY_TESTS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
_LOG_TAIL = 1500

children = []
"""The processes of every open cluster."""


def wait_for(condition, *, needs=None):
    """Return the first true result of `condition`.

    Fail at once if the child that it `needs` exits, or if any child crashes.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + PATIENCE_S
    while True:
        # Looked at first, since a child may make the condition true just before it exits.
        cause = _first_death(needs)
        if time.monotonic() > deadline:
            cause = f"{PATIENCE_S} s have passed"
        if cause:
            result, seen = _watching_calls(condition)
            return result or pytest.fail(_account(cause, condition, [*seen, f"in all: {result!r}"]))
        if result := condition():
            return result
        time.sleep(0.01)


def _first_death(needed):
    if needed and (status := _exit_status(needed.process)) is not None:
        return f"{needed.log.stem} exited with {status}"
    for child in children:
        # A status that the test has collected is one that it expects.
        if child.should_stay and child.process.returncode is None:
            status = _exit_status(child.process)
            if status and -status not in _SENT_BY_TESTS:
                return f"{child.log.stem} crashed with {status}"
    return None


def _exit_status(process):
    """Like `poll`, but the status is left for the test to collect."""
    try:
        ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return process.returncode
    return ended and (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)


def _watching_calls(condition):
    """Call it once more, and note what each function that it calls returns."""
    seen, code = [], getattr(condition, "__code__", None)

    def note(frame, event, value):
        if event == "return" and frame.f_back.f_code is code:
            seen.append(f"{frame.f_code.co_name}: {repr(value)[:2000]}")

    sys.setprofile(note)
    try:
        return condition(), seen[-10:]
    finally:
        sys.setprofile(None)


def _account(cause, condition, seen):
    wanted = inspect.getsource(condition).strip() if hasattr(condition, "__code__") else condition
    tails = {child.log.name: child.log.read_text()[-_LOG_TAIL:] for child in children}
    logs = (f"--- {name}\n{tail}" for name, tail in tails.items() if tail)
    return "\n".join([f"Gave up, as {cause}. Waited for:", str(wanted), "Last seen:", *seen, *logs])
