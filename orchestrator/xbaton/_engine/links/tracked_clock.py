"""An agent's clock as a daemon knows it: from rare probes, and from the stamp on each report.

Probes teach us the agent's oscillator, and a stamp tells how its clock has been steered since.
Together they give a reading at each report, and at both ends of a session's window, for free.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from xbaton._clock import SteadyClock
from xbaton._session.timing import FRESH_NS
from xbaton_core.clock.offsets import MAX_DRIFT_PPM, Reading
from xbaton_core.clock.oscillators import Oscillator
from xbaton_core.clock.probing import Prober, Stamps
from xbaton_core.clock.steering import Stamp, SteeringLog

# A clock is probed when drift may have added this much to its bound.
_SLACK_NS = 500_000
# With more slack than this, a session measures the clock rather than merely checking it.
_MAX_SLACK_NS = 1_500_000
_MEASURING_PROBES = 4
# A prediction is of use while it is no wider than a reading that is still fresh may have become.
_MAX_ADDED_WIDTH_NS = 2 * FRESH_NS * MAX_DRIFT_PPM // 10**6
# After a counter has refuted its learnt rate, none is learnt for this long.
_DISTRUST_NS = 600 * 10**9
# An agent notes a step of twice this size until it is probed again, and a machine that has slept
# shows one while its counter stood still.
_STEP_NS = 25_000_000


class ClockStream(Protocol):
    async def probe(self) -> Callable[[], Stamp]:
        """Make a round trip, and return a parser of the reply. Raise CaptureError."""

    def close(self) -> None:
        """Free the stream. The next probe opens another."""


@dataclass(frozen=True, slots=True)
class Knowledge:
    """What was known of a clock after one measurement."""

    oscillator: Oscillator
    stamp: Stamp
    """From the last probe's reply."""
    measured: Reading
    """The clock minus ours at that probe, which rests on no learnt rate."""
    resets: int


class TrackedClock:
    def __init__(self, stream: ClockStream, clock: SteadyClock) -> None:
        """Readings are against `clock`, except for those of a window."""
        self.known: Knowledge | None = None
        self._stream, self._raw_ns = stream, clock.base.raw_ns
        self._heard: Stamp | None = None
        """The stamp of the last report, if that came after the last probe."""
        self._steering = SteeringLog(clock.now_ns, self._raw_ns, capacity=2)
        self._lock = asyncio.Lock()
        self._resets = 0
        self._distrusted_until_ns: int | None = None

    @property
    def due_ns(self) -> int | None:
        """When the bound needs a probe, on our raw counter. None if nothing is known."""
        return self.known.oscillator.good_until_ns(_SLACK_NS) if self.known else None

    @property
    def has_rate(self) -> bool:
        return self.known is not None and len(self.known.oscillator.readings) > 1

    async def measure(self, prober: Prober, count: int, least: int | None = None) -> None:
        """Probe as `Prober.measure` does. The prober must read our raw counter."""
        parsers: list[Callable[[], Stamp]] = []

        async def probe() -> Stamps:
            parsers.append(parse := await self._stream.probe())
            return lambda: (parse().raw_ns, parse().raw_ns)

        async with self._lock:
            reading = await prober.measure(probe, count, least)
        stamp, alone = parsers[-1](), Oscillator((reading,))
        if self._has_stepped(stamp):
            self._forget()
        oscillator = self.known.oscillator.with_reading(reading) if self.known else alone
        if not oscillator:
            self._distrust(reading.taken_ns)
        until_ns = self._distrusted_until_ns
        if not oscillator or (until_ns is not None and reading.taken_ns < until_ns):
            oscillator = alone
        self._heard = None
        self._steering.note()
        measured = alone.offset_at(stamp, self._steering)
        self.known = Knowledge(oscillator, stamp, measured, self._resets) if measured else None

    def hear(self, stamp: Stamp) -> None:
        """Take the stamp of a report that has just arrived, which is also half a probe."""
        now_ns = self._raw_ns()
        if self._has_stepped(stamp):
            self._forget()
        elif self.known and self.known.oscillator.is_refuted_by(stamp, now_ns):
            self._distrust(now_ns)
        self._heard = stamp
        self._steering.note()

    def latest(self) -> Reading | None:
        """The reading at the last report, or else at the last probe. None if one is needed."""
        if not (known := self.known):
            return None
        heard = known.oscillator.offset_at(self._heard, self._steering) if self._heard else None
        is_useful = heard and heard.width_ns <= known.measured.width_ns + _MAX_ADDED_WIDTH_NS
        return heard if is_useful else known.measured

    async def read_window(
        self,
        earlier: Knowledge,
        ends: tuple[Stamp, Stamp],
        steering: SteeringLog,
        prober: Prober,
        probes: int,
    ) -> tuple[Reading, Reading] | None:
        """Return the readings at the two ends of a window that has closed.

        They are predicted from what was known `earlier`, and count only once `probes` more have
        confirmed that. Return None if those refute it, or if the clock has stepped by much.
        """
        closed_ns = ends[1].raw_ns - earlier.oscillator.readings[-1].middle_ns
        if earlier.oscillator.slack_ns(closed_ns) > _MAX_SLACK_NS:
            probes = max(probes, _MEASURING_PROBES)
            await self.measure(prober, 3 * probes, probes)
        else:
            await self.measure(prober, probes)
        if not (later := self.known) or later.resets != earlier.resets:
            return None
        if not earlier.stamp.raw_ns <= ends[0].raw_ns <= ends[1].raw_ns <= later.stamp.raw_ns:
            return None

        def read(stamp: Stamp) -> Reading | None:
            both = (each.oscillator.offset_at(stamp, steering) for each in (earlier, later))
            return min(filter(None, both), key=lambda each: each.width_ns, default=None)

        first, last = map(read, ends)
        return (first, last) if first and last else None

    async def close(self) -> None:
        async with self._lock:
            self._stream.close()

    def _has_stepped(self, stamp: Stamp) -> bool:
        if not self.known:
            return False
        last = self.known.stamp
        drift_ns = abs(stamp.raw_ns - last.raw_ns) * MAX_DRIFT_PPM // 10**6
        return abs(stamp.steering_ns - last.steering_ns) > _STEP_NS + drift_ns

    def _forget(self) -> None:
        self.known, self._resets = None, self._resets + 1

    def _distrust(self, now_ns: int) -> None:
        self._forget()
        self._distrusted_until_ns = now_ns + _DISTRUST_NS
