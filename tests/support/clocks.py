"""Clocks whose errors are known, and probes on virtual time. Instants are true nanoseconds."""

import asyncio
import random
from bisect import bisect_right
from dataclasses import dataclass, field

from xbaton_core.clock.steering import Stamp

S = 10**9
UNIX_NS = 1_800_000_000 * S


def true_offset(env):
    """For a real process with this environment from `skewed`: its clock's error at a Unix time."""
    skew_ns, ppm, epoch_ns = (int(env[f"SKEW_{each}"]) for each in ("NS", "PPM", "EPOCH_NS"))
    return lambda unix_ns: skew_ns + (unix_ns - epoch_ns) * ppm // 10**6


class Course:
    """An error that grows at a rate. From any instant on, the rate may change or the error jump."""

    def __init__(self, error_ns=0, ppm=0):
        self._pieces = [(0, error_ns, ppm)]

    def at(self, true_ns):
        since_ns, error_ns, ppm = self._pieces[bisect_right(self._pieces, (true_ns + 1,)) - 1]
        return error_ns + round((true_ns - since_ns) * ppm / 10**6)

    def change(self, true_ns, ppm=None, jump_ns=0):
        """Changes must come in order."""
        ppm = self._pieces[-1][2] if ppm is None else ppm
        self._pieces.append((true_ns, self.at(true_ns) + jump_ns, ppm))


@dataclass
class Machine:
    crystal: Course = field(default_factory=Course)
    """The raw counter minus the true time."""
    steering: Course = field(default_factory=lambda: Course(UNIX_NS))
    """The clock minus the raw counter."""

    def raw_ns(self, true_ns):
        return true_ns + self.crystal.at(true_ns)

    def shown_ns(self, true_ns):
        return self.raw_ns(true_ns) + self.steering.at(true_ns)

    def stamp(self, true_ns):
        return Stamp(self.raw_ns(true_ns), self.shown_ns(true_ns))


@dataclass
class Path:
    """A stream of probes to a machine. Each way takes up to its number of nanoseconds."""

    machine: Machine
    time: object
    out_ns: int = 200_000
    back_ns: int = 200_000
    chance: random.Random = field(default_factory=lambda: random.Random(0))
    probes: int = 0

    async def probe(self):
        self.probes += 1
        await asyncio.sleep(self.out_ns * self.chance.uniform(0.5, 1) / S)
        stamp = self.machine.stamp(self.time.monotonic_ns)
        await asyncio.sleep(self.back_ns * self.chance.uniform(0.5, 1) / S)
        return lambda: stamp

    def close(self):
        pass
