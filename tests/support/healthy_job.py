"""A long healthy job on virtual time, with all that disturbs one and is nobody's fault.

Lengths are log-normal, so that there is no longest one and records keep being broken.
"""

import copy
import math
import pickle
import random
from collections import Counter
from dataclasses import dataclass, field

from tests.support.virtual_process import MB, S, VirtualProcess

_DAY_S, _WARM_UP_S, _BURST_EVERY_S = 86400, 120, 2400
_GIVE_UP_S = 3600

FAULTS = {
    "hang": "a hang in an ordinary step",
    "stall": "a stall of 2 s",
    "slowdown": "steps 15% slower",
    "memory_growth": "a leak of 5 MB/s",
}


@dataclass(frozen=True)
class Alarm:
    kind: str
    at_s: float
    cause: str
    """The disturbance that was under way or had last ended, or "nothing"."""
    occurrence: int
    """1 if it was the first disturbance of its kind."""


@dataclass
class Run:
    alarms: list[Alarm] = field(default_factory=list)
    occurrences: Counter = field(default_factory=Counter)
    sizes_bytes: list[int] = field(default_factory=list)
    """Of the log, after each hour."""

    @property
    def late_alarms(self):
        """Those that the first occurrence of a disturbance does not excuse."""
        return [each for each in self.alarms if each.occurrence != 1]


class HealthyJob:
    def __init__(self, seed, step_s):
        self._chance, self._step_s = random.Random(seed), step_s
        self._process, self._run = VirtualProcess(), Run()
        self._began_ns = self._process.now_ns
        # By function: how often it comes, its median length, its spread, and the memory it takes.
        self._pauses = {
            "save": (1800, 20, 0.35, 1500 * MB),
            "evaluate": (7200, 120, 0.15, 400 * MB),
            "load": (10800, 4, 0.3, 0),  # A new epoch starts its loader's workers.
        }
        self._due_s = {function: each[0] for function, each in self._pauses.items()}
        self._burst_s = self._chance.expovariate(1 / _BURST_EVERY_S)
        self._burst_end_s, self._burst_factor = -math.inf, 1.0
        self._wander = self._memory_wander = 0.0
        self._known = set()
        self._slowdown, self._leaks_since_s = 1.0, math.inf

    def run(self, hours):
        self._process.spend(45)  # It compiles.
        self._run.occurrences["warm-up"] += 1
        for hour in range(1, math.ceil(hours) + 1):
            while self._now_s < 3600 * min(hour, hours):
                self._step()
            self._run.sizes_bytes.append(len(pickle.dumps(self._process.log)))
        return self._run

    @property
    def kept_s(self):
        """How far back both the steps and the samples of the history reach."""
        history = self._process.history()
        return (
            self._process.now_ns - max(history.runs[0].start_at_ns, history.samples[0].at_ns)
        ) / S

    def seconds_to_notice(self, kind):
        """Give a copy of the job one of FAULTS now. Return infinity if it goes unnoticed."""
        return copy.deepcopy(self).suffer(kind)

    def suffer(self, kind):
        """Run with a fault until it is noticed, and return how many seconds that took."""
        process, began_s = self._process, self._now_s
        process.log.incidents.clear()
        self._slowdown = 1.15 if kind == "slowdown" else 1
        self._leaks_since_s = began_s if kind == "memory_growth" else math.inf
        process.spend(2 * (kind == "stall"), "upload")
        while kind not in process.kinds:
            if self._now_s - began_s > (60 if kind == "stall" else _GIVE_UP_S):
                return math.inf
            if kind == "hang":
                process.spend(0.25)
            else:
                self._step()
        return self._now_s - began_s

    @property
    def _now_s(self):
        return (self._process.now_ns - self._began_ns) / S

    def _step(self):
        chance, process, now_s = self._chance, self._process, self._now_s
        self._wander = self._wandered(self._wander, 0.015, 120)
        self._memory_wander = self._wandered(self._memory_wander, 40 * MB, 60)
        # Caches and the allocator's arenas fill in the first minutes.
        settled = 8000 * MB - 600 * MB * math.exp(-now_s / _WARM_UP_S)
        settled += 5 * MB * max(0, now_s - self._leaks_since_s)
        process.memory_bytes = round(settled + self._memory_wander + chance.gauss(0, 15 * MB))
        daily = 0.02 * math.sin(2 * math.pi * now_s / _DAY_S)
        length_s = self._step_s * chance.lognormvariate(self._wander + daily, 0.03)
        if chance.random() < self._step_s / 90:  # A full garbage collection.
            length_s += chance.uniform(0.1, 0.5)
        process.steps(1, length_s * self._slowdown * self._neighbour(now_s))
        self._note("nothing")
        for function, (every_s, median_s, spread, extra_bytes) in self._pauses.items():
            if now_s >= self._due_s[function]:
                self._due_s[function] += every_s
                self._run.occurrences[function] += 1
                process.memory_bytes += extra_bytes
                process.spend(median_s * chance.lognormvariate(0, spread), function)
                process.memory_bytes -= extra_bytes
                process.steps(2, self._step_s)
                self._note(function)

    def _wandered(self, value, deviation, memory_s):
        """The next value of noise that forgets its past within about `memory_s`."""
        kept = math.exp(-self._step_s / memory_s)
        return kept * value + self._chance.gauss(0, deviation * math.sqrt(1 - kept**2))

    def _neighbour(self, now_s):
        """How much longer another tenant of the host makes this step."""
        chance = self._chance
        if now_s >= self._burst_s:
            self._run.occurrences["neighbour"] += 1
            self._burst_end_s = now_s + 45 * chance.lognormvariate(0, 0.7)
            self._burst_factor = chance.uniform(1.1, 1.6)
            self._burst_s = self._burst_end_s + chance.expovariate(1 / _BURST_EVERY_S)
        is_busy = now_s < self._burst_end_s
        return self._burst_factor * chance.lognormvariate(0, 0.08) if is_busy else 1

    def _note(self, function):
        """Charge each new incident to its cause. `function` is the pause just made, if any."""
        for incident in self._process.log.incidents:
            if incident.id not in self._known:
                self._known.add(incident.id)
                is_early = incident.start_ns - self._began_ns < 2 * _WARM_UP_S * S
                is_first = all(each.kind != incident.kind for each in self._run.alarms)
                causes = {
                    "slowdown": "neighbour" if self._now_s < self._burst_end_s + 30 else "nothing",
                    "memory_growth": "warm-up" if is_early and is_first else "nothing",
                }
                cause = causes.get(incident.kind, function)
                occurrence = self._run.occurrences[cause]
                self._run.alarms.append(Alarm(incident.kind, self._now_s, cause, occurrence))
