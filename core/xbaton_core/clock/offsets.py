"""Clock offsets as intervals that are sure to hold the truth.

The usual estimate, the remote time minus the middle of a round trip, is wrong by however lopsided
the trip was, and does not say by how much. But the remote clock was certainly read after we sent
and before we received. That bounds the offset from both sides whatever the network does, and many
round trips intersect to the fastest way out and the fastest way back.
"""

from dataclasses import dataclass

# The fastest that ntpd will steer a clock. An unsteered clock drifts by 5 to 30 ppm.
MAX_DRIFT_PPM = 500


@dataclass(frozen=True, slots=True)
class Reading:
    """At `taken_ns` on our clock, the other clock minus ours lay from `low_ns` to `high_ns`."""

    low_ns: int
    high_ns: int
    taken_ns: int

    @staticmethod
    def from_round_trip(sent_ns: int, first_ns: int, last_ns: int, received_ns: int) -> "Reading":
        """`first_ns` and `last_ns` are times that the other side read during the round trip."""
        low_ns, high_ns = sorted((last_ns - received_ns, first_ns - sent_ns))
        return Reading(low_ns, high_ns, sent_ns).at(received_ns)

    @property
    def middle_ns(self) -> int:
        return (self.low_ns + self.high_ns) // 2

    @property
    def width_ns(self) -> int:
        return self.high_ns - self.low_ns

    def distance_ns(self, offset_ns: int) -> int:
        """The farthest that the truth can be from `offset_ns`."""
        return max(offset_ns - self.low_ns, self.high_ns - offset_ns)

    def admits(self, offset_ns: int) -> bool:
        return self.low_ns <= offset_ns <= self.high_ns

    def at(self, instant_ns: int) -> "Reading":
        """Return the interval at another instant, widened by the possible drift."""
        drift_ns = -(-abs(instant_ns - self.taken_ns) * MAX_DRIFT_PPM // 10**6)  # Rounded up.
        return Reading(self.low_ns - drift_ns, self.high_ns + drift_ns, instant_ns)

    def widened(self, by_ns: int) -> "Reading":
        return Reading(self.low_ns - by_ns, self.high_ns + by_ns, self.taken_ns)

    def rebased(self, ahead_ns: int) -> "Reading":
        """Return this reading against a clock that is `ahead_ns` ahead of ours."""
        return Reading(self.low_ns - ahead_ns, self.high_ns - ahead_ns, self.taken_ns + ahead_ns)

    def combined(self, other: "Reading", instant_ns: int) -> "Reading | None":
        """Intersect two readings at an instant. Return None if the clock stepped between them."""
        ours, theirs = self.at(instant_ns), other.at(instant_ns)
        low_ns, high_ns = max(ours.low_ns, theirs.low_ns), min(ours.high_ns, theirs.high_ns)
        return Reading(low_ns, high_ns, instant_ns) if low_ns <= high_ns else None
