"""Telling a signal that was sent to us alone from one that the job has had too.

Ctrl-C, a notebook's interrupt and Slurm signal a whole group of processes. If we passed such a
signal on, the job would get it twice, and a second one makes many a job skip its cleanup. A signal
does not say where else it went. So an idle process stands in our group with its signals blocked,
and whatever is pending there has reached the job as well.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

# Some senders go through the processes one by one.
_SPREAD_S = 0.05


class Bystander:
    """It inherits the caller's blocked signals, and ends when the caller does."""

    def __init__(self) -> None:
        self._process = _start()

    def also_got(self, number: int) -> bool:
        time.sleep(_SPREAD_S)
        return number in self._pending()

    def forget(self) -> None:
        """A pending signal would hide the next of its kind."""
        if self._pending():
            old, self._process = self._process, _start()
            old.communicate()

    def close(self) -> None:
        self._process.communicate()

    def _pending(self) -> set[int]:
        status = Path(f"/proc/{self._process.pid}/status").read_bytes()
        found = re.search(rb"ShdPnd:\s*(\w+)", status)
        bits = int(found[1], 16) if found else 0
        return {bit + 1 for bit in range(bits.bit_length()) if bits >> bit & 1}


def _start() -> subprocess.Popen[bytes]:
    # Not a fork of ours: `pkill xbaton` would reach that, and the job would never hear of it.
    command = [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1)"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
