"""A process's memory and its place in the code, about once a second."""

from collections.abc import Sequence

from xbaton_agent._history.logs.steps import S
from xbaton_agent._history.logs.table import Table
from xbaton_core.history.stacks import own_frames, waits_in
from xbaton_protos.history_pb2 import Frame, Look, ProcessHistory

_MAX_PLACES = 2000


class SampleLog:
    def __init__(self, keep_ns: int) -> None:
        self.memory_bytes = 0
        # With room for the quicker samples at the start of a slowdown.
        self._rows = Table(4, keep_ns // S + 1000)
        self._places: dict[tuple[str, str, int], int] = {}

    def add(self, look: Look, memory_bytes: int) -> None:
        place = 0
        for frame in own_frames(look.stack)[:1]:
            key = frame.function, frame.file, frame.line
            if len(self._places) < _MAX_PLACES:
                self._places.setdefault(key, len(self._places) + 1)
            place = self._places.get(key, 0)
        self.memory_bytes = memory_bytes
        self._rows.extend((look.at_ns, memory_bytes, place, waits_in(look) is not None))

    def memory(self) -> tuple[Sequence[int], Sequence[int]]:
        """The instants, and the sizes at those."""
        return self._rows.column(0), self._rows.column(1)

    def add_to(self, history: ProcessHistory, since_ns: int) -> None:
        history.places.extend(Frame(function=f, file=p, line=n) for f, p, n in self._places)
        for at_ns, size, place, waits in self._rows:
            if at_ns >= since_ns:
                history.samples.add(at_ns=at_ns, memory_bytes=size, place=place, is_waiting=waits)
