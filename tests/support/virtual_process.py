"""A training process on virtual time, whose log is fed as the agent's WatchedProcess feeds it."""

from array import array

from xbaton_agent._history.historian import CALM_TICK_S, TICK_S
from xbaton_agent._history.logs.process import ProcessLog
from xbaton_agent._hook.wire import RING_FIELDS, RING_STEPS
from xbaton_protos.history_pb2 import Frame, Look, ProcessHistory

S, MB = 10**9, 10**6
HOUR_NS = 3600 * S

_TICK_NS, _CALM_TICK_NS = round(TICK_S * S), round(CALM_TICK_S * S)
_LINES = {"step": 20, "load": 18, "save": 24, "evaluate": 26, "upload": 28}


def stack_in(function):
    """The stack of the training loop as it calls one of its functions."""
    return [
        Frame(function=function, file="/job/train.py", line=100 + _LINES[function]),
        Frame(function="main", file="/job/train.py", line=_LINES[function]),
    ]


_STACKS = {function: stack_in(function) for function in _LINES}


class VirtualProcess:
    def __init__(self, keep_ns=HOUR_NS, first_step=0):
        self.now_ns, self.memory_bytes = 1000 * S, 2000 * MB
        self.log = ProcessLog(self.now_ns, keep_ns)
        self.log.pauses.loop = _STACKS["step"]
        self.is_idle = False
        self._step, self._count, self._ring = first_step, 0, array("q")
        self._tick_ns, self._asked_ns = self.now_ns + _TICK_NS, 0

    @property
    def kinds(self):
        return [each.kind for each in self.log.incidents]

    def history(self, since_ns=0):
        self.log.fill_history(history := ProcessHistory(), since_ns)
        return history

    def spend(self, seconds, function="step", *, is_watched=True):
        """Pass some time in a function. Unless `is_watched`, the agent is not running meanwhile."""
        self.now_ns += round(seconds * S)
        while self._tick_ns <= self.now_ns:
            if is_watched:
                self._tick(self._tick_ns, function)
            is_urgent = self.log.needs_attention(self._tick_ns)
            self._tick_ns += _TICK_NS if is_urgent else _CALM_TICK_NS

    def steps(self, count, seconds=0.2, *, is_watched=True):
        for _ in range(count):
            self.spend(seconds, is_watched=is_watched)
            self._ring.extend((self._step, self.now_ns, 0, 0, 0, self._count))
            self._step, self._count = self._step + 1, self._count + 1

    def pause(self, seconds, function="save"):
        """Make one long step, and enough ordinary ones for the agent to see that it has ended."""
        self.spend(seconds, function)
        self.steps(10)

    def look(self, now_ns, function):
        """What the agent sees of the process while it is in a function."""
        return Look(at_ns=now_ns, stack=_STACKS[function], is_idle=self.is_idle)

    def _tick(self, now_ns, function):
        log = self.log
        if self._ring:
            log.add_steps(self._ring[-RING_STEPS * 7 // 8 * RING_FIELDS :], self._count)
            self._ring = array("q")
        if log.ending:
            return
        log.advance(now_ns)
        is_due = log.wants_sample(now_ns, self._asked_ns)
        if (wants_look := log.pauses.wants_look(now_ns)) or is_due:
            look, self._asked_ns = self.look(now_ns, function), now_ns
            log.add_sample(look, self.memory_bytes, self._count)
            if wants_look:
                log.pauses.add_look(look)
