"""Logs a job's iterations for the test that started it, and tells the job when to end.

The jobs in this folder run in environments without xbaton, and share a folder with the test:

| File            | Written by | Holds                                                        |
| `rank-N.jsonl`  | each rank  | A line for each iteration: its loss, and an instant within it |
| `end`           | the test   | Nothing; it asks the job to end                               |
| `iterations`    | rank 0     | How many iterations every rank makes in all                   |

With JOB_SLOW_RANK, that rank spends a while in `tokenize_again` in each iteration.
For a reference run the test writes `iterations` itself, before the start.
"""

import json
import os
import time
from pathlib import Path

# Ranks in lock-step are at most one iteration apart, so all learn of the end before they reach it.
_NOTICE_ITERATIONS = 3
_SLOW_S = 0.08


def tokenize_again():
    """Work that no profiler's event covers, and that holds the GIL."""
    end = time.monotonic() + _SLOW_S
    while time.monotonic() < end:
        "some words".split()  # noqa: SIM905


class Logbook:
    def __init__(self, rank=0):
        self._rank, self._count = rank, 0
        self._folder = Path(os.environ["JOB_FOLDER"])
        self._pause_s = float(os.environ["JOB_PAUSE_S"])
        self._is_slow = os.environ.get("JOB_SLOW_RANK") == str(rank)

    def add(self, loss):
        """Log an iteration, and return whether it was the last."""
        # The pause stands for loading data. The instant is in its middle, far from any step's edge.
        time.sleep(self._pause_s / 2)
        entry = {"loss": float(loss), "time_ns": time.time_ns()}
        time.sleep(self._pause_s / 2)
        with (self._folder / f"rank-{self._rank}.jsonl").open("a") as file:
            file.write(json.dumps(entry) + "\n")
        self._count += 1
        if self._is_slow:
            tokenize_again()
        return self._is_last()

    def _is_last(self):
        total = self._folder / "iterations"
        if total.exists():
            return self._count >= int(total.read_text())
        if self._rank == 0 and (self._folder / "end").exists():
            draft = total.with_suffix(".new")
            draft.write_text(str(self._count + _NOTICE_ITERATIONS))
            draft.replace(total)
        return False
