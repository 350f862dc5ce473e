"""Steps that are overdue: what the process was doing in each, and which of them are news.

A checkpoint looks just like a hang until it ends. So the first pause at any place is an incident,
and a pause that ends teaches us how long the process may stay at that place the next time.
"""

import zlib
from collections import deque
from collections.abc import Iterator

from xbaton_agent._history.logs.incident import Incident
from xbaton_agent._history.logs.places import PlaceLog
from xbaton_agent._history.logs.steps import S
from xbaton_core.history.stacks import Stack, branch_from, is_in_hook
from xbaton_protos.history_pb2 import Look, Pause

# A step is a hang once it has been overdue for this long.
_HANG_NS = 5 * S
# A shorter overrun is not announced: the look may have come after its cause had ended.
_MIN_OVERRUN_NS = S // 2
# Shorter pauses are learnt than are announced, or one that hovers at the limit would be news late.
_MIN_LEARNT_NS = S
# How long a capture may stop the job, to start its profilers or to export.
_CAPTURE_NS = 60 * S
_FIRST_GAP_NS, _MAX_GAP_NS = S // 2, 30 * S
_FIRST_LOOKS, _LAST_LOOKS = 2, 3
_MAX_PAUSES = 500


class PauseLog:
    def __init__(self, incidents: deque[Incident]) -> None:
        self.current: Pause | None = None
        self.loop: Stack = ()
        """The process's stack at the end of a step."""
        self._incidents = incidents
        self._ended: deque[tuple[int, bytes]] = deque(maxlen=_MAX_PAUSES)
        """Each one's end, and the compressed message: stacks repeat themselves."""
        self._places = PlaceLog()
        self._late_sample = Look()
        """The first sample that was taken well into the last long step."""
        self._hang: Incident | None = None
        self._overdue_ns = self._next_look_ns = self._gap_ns = 0

    def begin(self, pause: Pause, overdue_ns: int) -> None:
        """`overdue_ns` is how long its step could last before it was overdue."""
        self.current, self._overdue_ns = pause, overdue_ns
        self._next_look_ns, self._gap_ns = 0, _FIRST_GAP_NS

    def wants_look(self, now_ns: int) -> bool:
        return self.current is not None and now_ns >= self._next_look_ns

    def add_look(self, look: Look) -> None:
        if not (pause := self.current):
            return
        pause.looks.append(look)
        del pause.looks[_FIRST_LOOKS:-_LAST_LOOKS]
        self._next_look_ns = look.at_ns + self._gap_ns
        self._gap_ns = min(2 * self._gap_ns, _MAX_GAP_NS)
        place = branch_from(self.loop, look.stack)
        pause.place = pause.place or place
        if look.state != Look.STOPPED:  # A signal can stop a process anywhere.
            self._places.add(place, look.at_ns, pause.start_at_ns, pause.usual_ns)
            pause.allowed_ns = max(pause.allowed_ns, self._places.allowed_ns(place))

    def add_sample(self, look: Look, start_ns: int, usual_ns: int) -> None:
        """Note a sample of the step that began at `start_ns`, which need not be overdue."""
        if look.at_ns - start_ns > max(usual_ns, _MIN_LEARNT_NS // 2):
            self._places.add(branch_from(self.loop, look.stack), look.at_ns, start_ns, usual_ns)
            if self._late_sample.at_ns < start_ns:
                self._late_sample = look

    def learn(self, start_ns: int, end_ns: int, usual_ns: int) -> None:
        """Remember where a long step has paused, and for how long."""
        if (length_ns := end_ns - start_ns) >= usual_ns + _MIN_LEARNT_NS:
            self._places.learn(self._places.of_step(start_ns, end_ns, usual_ns), length_ns)

    def hangs_from_ns(self) -> int | None:
        """When the current pause has lasted too long to be a stall, or a usual one."""
        if not (pause := self.current):
            return None
        return pause.start_at_ns + max(self._overdue_ns + _HANG_NS, pause.allowed_ns)

    def advance(self, now_ns: int) -> None:
        if not (pause := self.current) or self._hang or pause.is_warm_up:
            return
        may_be_ours = pause.is_captured and now_ns < pause.start_at_ns + _CAPTURE_NS
        if now_ns >= (self.hangs_from_ns() or 0) and not may_be_ours:
            self._hang = Incident("hang", pause.start_at_ns)
            self._incidents.append(self._hang)

    def end(self, end_ns: int) -> None:
        """The overdue step has ended."""
        if not (pause := self.current):
            return
        # In a brief pause, any look came when the process may have been back at its usual work.
        is_unseen = all(each.at_ns > end_ns - pause.usual_ns for each in pause.looks)
        if is_unseen and pause.start_at_ns < self._late_sample.at_ns < end_ns - pause.usual_ns:
            pause.ClearField("place")
            del pause.looks[:]
            self.add_look(self._late_sample)
        pause.end_at_ns, length_ns = end_ns, end_ns - pause.start_at_ns
        places = self._places.of_step(pause.start_at_ns, end_ns, pause.usual_ns)
        pause.allowed_ns = max([pause.allowed_ns, *map(self._places.allowed_ns, places)])
        self._ended.append((end_ns, zlib.compress(pause.SerializeToString())))
        is_ours = pause.is_captured and any(is_in_hook(each.stack) for each in pause.looks)
        # A warm-up compiles at the very places where a hang would be.
        if not (is_ours or pause.is_warm_up):
            self.learn(pause.start_at_ns, end_ns, pause.usual_ns)
        is_usual = pause.is_warm_up or pause.is_captured or length_ns <= pause.allowed_ns
        if length_ns >= self._overdue_ns + _MIN_OVERRUN_NS and not (is_usual or self._hang):
            self._incidents.append(Incident("stall", pause.start_at_ns, end_ns))
        self.end_hang(end_ns)
        self.current = None

    def end_hang(self, end_ns: int, kind: str = "stall") -> None:
        if self._hang:
            self._hang.kind, self._hang.end_ns, self._hang = kind, end_ns, None

    def since(self, since_ns: int) -> Iterator[Pause]:
        for end_ns, packed in self._ended:
            if end_ns >= since_ns:
                yield Pause.FromString(zlib.decompress(packed))
        if self.current:
            yield self.current
