"""Where a process spends its long steps, and how long it has stayed at each place before.

A step with a checkpoint also does its ordinary work, and we may look at just that moment. If that
place were learnt too, a hang in the middle of an ordinary step would pass for a checkpoint. The
ordinary work lies at the step's two ends, so only what is seen between them is learnt.
"""

import math

from xbaton_agent._history.logs.steps import S

_ALLOWED_FACTOR, _ALLOWED_MARGIN_NS = 3, 3 * S
# The ordinary work at either end of a long step takes at most this many usual steps.
_ORDINARY_STEPS = 2
_MAX_PLACES = 200


class PlaceLog:
    def __init__(self) -> None:
        self._longest_ns: dict[str, int] = {}
        """By place, the least recently used first."""
        self._start_ns = 0
        self._seen_ns: dict[str, float] = {}
        """The places of the step that began then, and when each was first seen past its start."""

    def add(self, place: str, at_ns: int, start_ns: int, usual_ns: int) -> None:
        """Note where the process is in the step that began at `start_ns`."""
        if start_ns != self._start_ns:
            self._start_ns, self._seen_ns = start_ns, {}
        if len(self._seen_ns) < _MAX_PLACES:
            seen_ns = at_ns if at_ns >= start_ns + _ORDINARY_STEPS * usual_ns else math.inf
            self._seen_ns[place] = min(seen_ns, self._seen_ns.get(place, math.inf))

    def allowed_ns(self, place: str) -> int:
        """How long a step may last if it pauses at a place, or 0 if none has paused there."""
        longest_ns = self._longest_ns.get(place)
        return _ALLOWED_FACTOR * longest_ns + _ALLOWED_MARGIN_NS if longest_ns else 0

    def of_step(self, start_ns: int, end_ns: int, usual_ns: int) -> list[str]:
        """Where a step has paused. In one too short to tell that, it is all that were seen."""
        if start_ns != self._start_ns:
            return []
        ordinary_ns = _ORDINARY_STEPS * usual_ns
        midway = [place for place, at_ns in self._seen_ns.items() if at_ns <= end_ns - ordinary_ns]
        is_short = end_ns - start_ns < 2 * ordinary_ns + 2 * S
        return midway or (list(self._seen_ns) if is_short else [])

    def learn(self, places: list[str], length_ns: int) -> None:
        for place in places:
            self._longest_ns[place] = max(length_ns, self._longest_ns.pop(place, 0))
        while len(self._longest_ns) > _MAX_PLACES:
            del self._longest_ns[next(iter(self._longest_ns))]
