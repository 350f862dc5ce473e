"""Learning how fast another machine's raw counter runs against ours.

A reading ages at 500 ppm while nothing is known of the rate, so a bound of 1 ms would take a probe
every two seconds. Fitting a line would give a rate, but no guarantee. Any two readings, however,
confine the mean rate between them to an interval, and a crystal's rate follows only its
temperature. So the rate is learnt as an interval too, and widened by what warming may do to it.
"""

from dataclasses import dataclass
from itertools import combinations
from math import ceil, floor

from xbaton_core.clock.offsets import MAX_DRIFT_PPM, Reading
from xbaton_core.clock.steering import STAMP_ERROR_NS, Stamp, SteeringLog

# The assumption: within twice MEMORY_NS, the rates of two counters part by at most this much more.
MAX_WANDER_PPM = 15
MEMORY_NS = 90 * 10**9

_MAX_RATE = MAX_DRIFT_PPM / 10**6
_WANDER = MAX_WANDER_PPM / 10**6
# Readings that are closer than this say little about the rate, and are merged.
_SPACING_NS = 4 * 10**9


@dataclass(frozen=True, slots=True)
class Oscillator:
    """What is known of the other counter minus ours. Instants are on our counter."""

    readings: tuple[Reading, ...]
    """At least one, the oldest first."""
    slowest: float = -_MAX_RATE
    fastest: float = _MAX_RATE
    """The limits of the rate, at any instant within MEMORY_NS of the last reading."""

    def at(self, instant_ns: int) -> Reading | None:
        """Predict the offset. Return None if the readings contradict the assumption."""
        is_near = abs(instant_ns - self.readings[-1].taken_ns) <= MEMORY_NS
        rates = (self.slowest, self.fastest) if is_near else (-_MAX_RATE, _MAX_RATE)
        lows_ns, highs_ns = [], []
        for each in self.readings:
            apart_ns = instant_ns - each.taken_ns
            least, most = rates if apart_ns >= 0 else rates[::-1]
            lows_ns.append(each.low_ns + floor(least * apart_ns))
            highs_ns.append(each.high_ns + ceil(most * apart_ns))
        low_ns, high_ns = max(lows_ns), min(highs_ns)
        return Reading(low_ns, high_ns, instant_ns) if low_ns <= high_ns else None

    def with_reading(self, reading: Reading) -> "Oscillator | None":
        """Learn from a later reading. Return None if it refutes the prediction."""
        now_ns = reading.taken_ns
        predicted = self.at(now_ns)
        if not (predicted and (latest := predicted.combined(reading, now_ns))):
            return None
        kept = [each for each in self.readings if now_ns - each.taken_ns <= MEMORY_NS]
        if len(kept) > 1 and now_ns - kept[-2].taken_ns < _SPACING_NS:
            kept.pop()  # The prediction has passed on what it knew.
        readings = (*kept, latest)
        slowest, fastest = -_MAX_RATE, _MAX_RATE
        for first, second in combinations(readings, 2):
            if apart_ns := second.taken_ns - first.taken_ns:
                slowest = max(slowest, (second.low_ns - first.high_ns) / apart_ns - _WANDER)
                fastest = min(fastest, (second.high_ns - first.low_ns) / apart_ns + _WANDER)
        return Oscillator(readings, slowest, fastest) if slowest <= fastest else None

    def is_refuted_by(self, stamp: Stamp, received_ns: int) -> bool:
        """Whether a stamp has arrived before it can have been taken. This is quick to tell."""
        last = self.readings[-1]
        apart_ns = received_ns - last.taken_ns
        rate = self.fastest if apart_ns <= MEMORY_NS else _MAX_RATE
        return stamp.raw_ns - received_ns > last.high_ns + ceil(rate * apart_ns)

    def slack_ns(self, instant_ns: int) -> int:
        """How much more uncertain the offset is at a later instant than at its best reading."""
        if not (predicted := self.at(instant_ns)):
            return MEMORY_NS
        return (predicted.width_ns - min(each.width_ns for each in self.readings)) // 2

    def good_until_ns(self, slack_ns: int) -> int:
        """When the offset will have that much slack, or the learnt rate will expire."""
        last_ns = self.readings[-1].taken_ns
        growth = max(_WANDER, (self.fastest - self.slowest) / 2)
        return last_ns + min(MEMORY_NS // 2, round((slack_ns - self.slack_ns(last_ns)) / growth))

    def offset_at(self, stamp: Stamp, ours: SteeringLog) -> Reading | None:
        """Return the other machine's clock minus ours, when that machine took the stamp."""
        counters: Reading | None = self.readings[-1]
        for _ in range(2):  # The offset tells the instant, and the instant the offset.
            counters = counters and self.at(stamp.raw_ns - counters.middle_ns)
        if not counters:
            return None
        steering = ours.at(counters.taken_ns)
        # The instant is only as certain as the offset, and the clocks drift meanwhile.
        error_ns = STAMP_ERROR_NS + ceil(2 * _MAX_RATE * counters.width_ns)
        return Reading(
            stamp.steering_ns + counters.low_ns - steering.high_ns - error_ns,
            stamp.steering_ns + counters.high_ns - steering.low_ns + error_ns,
            counters.taken_ns + steering.middle_ns,
        )
