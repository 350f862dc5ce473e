"""Telling a signal that was sent to us alone from one that the job has had too.

Ctrl-C, a notebook's interrupt and Slurm signal a whole group of processes. If we passed such a
signal on, the job would get it twice, and a second one makes many a job skip its cleanup. A signal
does not say where else it went. So an idle process stands in our group, and whatever has reached
that has reached the job as well.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterable

# Some senders go through the processes one by one.
_SPREAD_S = 0.05
# It answers a signal's number with whether it got that signal. One that nobody has asked about
# within five seconds never came to us, and must not hide a later one.
_PROGRAM = """
import os, signal, sys, time
got = {int(number): [] for number in sys.argv[1:]}
for number in got:
    signal.signal(number, lambda number, _: got[number].append(time.monotonic()))
signal.pthread_sigmask(signal.SIG_UNBLOCK, got)
while asked := os.read(0, 1):
    recent = [at for at in got[asked[0]] if time.monotonic() - at < 5]
    got[asked[0]] = recent[1:]
    os.write(1, bytes([bool(recent)]))
"""


class Bystander:
    """The caller must have blocked the signals. The process ends when the caller does."""

    def __init__(self, numbers: Iterable[int]) -> None:
        # With no "xbaton" in its name or path, or `pkill -f xbaton` would never reach the job.
        python = os.path.realpath(sys.executable)
        self._process = subprocess.Popen(
            [python, "-I", "-S", "-c", _PROGRAM, *(str(int(each)) for each in numbers)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def also_got(self, number: int) -> bool:
        assert self._process.stdin and self._process.stdout  # noqa: PT018
        time.sleep(_SPREAD_S)
        try:
            self._process.stdin.write(bytes([number]))
        except BrokenPipeError:  # Somebody has killed it.
            return False
        return self._process.stdout.read(1) == b"\1"

    def close(self) -> None:
        self._process.communicate()
