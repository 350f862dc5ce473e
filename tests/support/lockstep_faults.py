"""The faults that a rank of lockstep.py or lockstep_grid.py carries out, and its log of steps.

Each step it reads FOLDER/fault.json, which holds a `kind`, its `seconds`, and a `rank` or `stage`
unless it is for all. It writes each step's time to FOLDER/steps-RANK.
"""

import gc
import json
import os
import random
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import xbaton_agent

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
STALLED_STEP = 4
"""Of those that a capture records."""


def exit_with_parent():
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()


def upload_logs(seconds):
    time.sleep(seconds)


def log_metrics(seconds):
    time.sleep(seconds)


def repeat_for(seconds, work):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        work()


class Faults:
    def __init__(self, folder, stage=None):
        self._folder, self._stage = Path(folder), stage
        self._fault, self._number, self._recorded = {}, 0, 0
        self._log = (self._folder / f"steps-{RANK}").open("w", buffering=1)
        # A collection over a whole framework takes longer than a step. One over this takes 10 ms.
        gc.freeze()
        self._heap = [[] for _ in range(200_000)]

    @contextmanager
    def step(self, number):
        """Leave this before the step ends, since the profiler starts and exports at that point."""
        began = time.perf_counter()
        self._fault, self._number = json.loads((self._folder / "fault.json").read_text()), number
        self._recorded = self._recorded + 1 if xbaton_agent.is_recording() else 0
        yield
        print(number, time.perf_counter() - began, file=self._log)
        if number == 3:
            print("ready", flush=True)

    def seconds(self, kind):
        """Return how long a fault of this kind should delay this rank now."""
        fault = self._fault
        is_here = fault.get("rank", RANK) == RANK and fault.get("stage", self._stage) == self._stage
        return fault["seconds"] if is_here and fault.get("kind") == kind else 0

    def uneven_seconds(self, replica, replicas):
        """Return a change to this replica's work. Those of all replicas add up to nothing."""
        seconds = self.seconds("lengths")
        return seconds if self._turn(replicas) == replica else -seconds / (replicas - 1)

    def pause(self):
        """Carry out the faults that come between loading and computing."""
        if seconds := self.seconds("delay"):
            log_metrics(seconds)
        if self._recorded == STALLED_STEP and (seconds := self.seconds("stall")):
            upload_logs(seconds)
        if self._turn(WORLD_SIZE) == RANK:
            repeat_for(self.seconds("collect"), gc.collect)

    def _turn(self, count):
        """Pick one of `count` for this step. Each has one turn in a round, in a shuffled order."""
        round_number, place = divmod(self._number, count)
        return random.Random(round_number).sample(range(count), count)[place]
