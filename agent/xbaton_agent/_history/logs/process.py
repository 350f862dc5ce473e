"""All that is remembered of one process."""

from array import array
from bisect import bisect_left
from collections import deque

from xbaton_agent._history.logs.drifts import GrowthWatch, SlowdownWatch
from xbaton_agent._history.logs.incident import Incident
from xbaton_agent._history.logs.pauses import PauseLog
from xbaton_agent._history.logs.samples import SampleLog
from xbaton_agent._history.logs.steps import S, StepLog
from xbaton_agent._hook.wire import RING_FIELDS
from xbaton_core.history.endings import describe_ending, is_death, is_normal
from xbaton_core.history.stacks import is_in_hook, own_frames, short_file, waits_in
from xbaton_core.history.trends import WARM_UP_STEPS
from xbaton_protos.agent_pb2 import ProcessStatus
from xbaton_protos.history_pb2 import Ending, Look, Pause, ProcessHistory

_CHECK_DRIFTS_EVERY_NS = 5 * S
# With the wait for a tick, samples are then about 1 s and 2.5 s apart.
_SHORT_GAP_NS, _LONG_GAP_NS = 3 * S // 4, 9 * S // 4
_BASELINE_NS, _FEW_PROCESSES = 120 * S, 4
_MAX_INCIDENTS = 32
# A process that counts no steps has warmed up after this long.
_WARM_UP_NS = 300 * S


class ProcessLog:
    def __init__(self, began_ns: int, keep_ns: int) -> None:
        self.began_ns, self.keep_ns = began_ns, keep_ns
        self.incidents: deque[Incident] = deque(maxlen=_MAX_INCIDENTS)
        self.steps, self.samples = StepLog(keep_ns), SampleLog(keep_ns)
        self.pauses = PauseLog(self.incidents)
        self.slowdown = SlowdownWatch(self.incidents, self.steps)
        self.ending: Ending | None = None
        self.is_captured = False
        """A capture is under way on this host."""
        self._growth = GrowthWatch(self.incidents)
        self._idle_ns = self._moved_ns = self._collectives = self._checked_ns = 0
        self._has_died = False

    @property
    def is_pausing_for_us(self) -> bool:
        """Whether its step is overdue because it is starting or stopping a profiler."""
        pause = self.pauses.current
        return pause is not None and any(is_in_hook(look.stack) for look in pause.looks[-1:])

    def may_be_stuck(self, now_ns: int) -> bool:
        """Whether its step is overdue or halfway there, or its pace is not known."""
        last, overdue_ns = self.steps.last, self.steps.overdue_ns
        return not last or now_ns - last.end_ns > (overdue_ns + self.steps.usual_ns) // 2

    def needs_attention(self, now_ns: int) -> bool:
        """Whether something is happening to it that is worth frequent readings."""
        is_late = bool(self.steps.last) and self.may_be_stuck(now_ns)
        return not self.ending and (is_late or self.slowdown.is_new(now_ns))

    def wants_sample(self, now_ns: int, last_ns: int, processes: int = 1) -> bool:
        """Whether to read its stack and memory, which was last asked for at `last_ns`.

        Samples are most of what the agent and the hook's thread cost. So a healthy process gives
        fewer once its usual places are known, or if the host has many `processes`.
        """
        has_enough = now_ns - self.began_ns > _BASELINE_NS or processes > _FEW_PROCESSES
        gap_ns = _LONG_GAP_NS if has_enough and not self.may_be_stuck(now_ns) else _SHORT_GAP_NS
        if now_ns - last_ns >= gap_ns or self.slowdown.is_new(now_ns):
            return True
        # A step may be overdue only between two ticks, so it is sampled once when halfway there.
        return self.may_be_stuck(now_ns) and not self.may_be_stuck(last_ns)

    def add_steps(self, cells: "array[int]", seen: int) -> None:
        """Take new records of the ring, which bring the count of steps to `seen`."""
        overdue_ns = self.steps.overdue_ns
        odd = self.steps.add(cells, seen, is_captured=self.is_captured)
        noticed = self.pauses.current
        self.pauses.end(cells[1])
        for step in odd:
            is_noticed = noticed and noticed.start_at_ns == step.start_at_ns
            if is_noticed or self._idle_ns >= step.start_at_ns:
                continue
            earlier = seen - (cells[-RING_FIELDS] - step.first) - 1
            # It was overdue only between two of our readings, or before we attached.
            if step.median_ns > (overdue_ns or self.steps.overdue_ns):
                self._begin_pause(step.first, step.start_at_ns, earlier)
                self.pauses.end(step.end_at_ns)
            elif earlier >= WARM_UP_STEPS and not self.is_captured:
                self.pauses.learn(step.start_at_ns, step.end_at_ns, self.steps.usual_ns)

    def add_sample(self, look: Look, memory_bytes: int, collectives: int) -> None:
        self.samples.add(look, memory_bytes)
        if look.is_idle:
            self._idle_ns, self.pauses.current = look.at_ns, None
            self.pauses.end_hang(look.at_ns)
        elif last := self.steps.last:
            self.pauses.add_sample(look, max(last.end_ns, self._idle_ns), self.steps.usual_ns)
        if collectives != self._collectives:
            self._moved_ns, self._collectives = look.at_ns, collectives

    def advance(self, now_ns: int) -> None:
        """Notice what the passing of time shows. Add all new steps first."""
        if self.ending:
            return
        last, overdue_ns = self.steps.last, self.steps.overdue_ns
        if last and overdue_ns and not self.pauses.current:
            start_ns = max(last.end_ns, self._idle_ns)
            if now_ns - start_ns > overdue_ns:
                self._begin_pause(last.step + 1, start_ns, self.steps.seen)
        self.pauses.advance(now_ns)
        if now_ns - self._checked_ns >= _CHECK_DRIFTS_EVERY_NS:
            self._checked_ns = now_ns
            self._check_drifts()

    def end(self, ending: Ending) -> None:
        """Note the process's end. This is called again if more becomes known of it."""
        self.ending, at_ns = ending, ending.at_ns
        self.slowdown.end(at_ns)
        self._growth.end(at_ns)
        # A job that saves its model and exits has not hung.
        self.pauses.end_hang(at_ns, "stall" if is_normal(ending) else "hang")
        seen = self.steps.seen
        is_warm = seen >= WARM_UP_STEPS if seen else at_ns - self.began_ns > _WARM_UP_NS
        if is_death(ending) and is_warm and not self._has_died:
            self._has_died = True
            self.incidents.append(Incident("died", at_ns, at_ns))

    def fill_history(self, history: ProcessHistory, since_ns: int) -> None:
        last = self.steps.last
        history.attached_at_ns, history.is_ever_idle = self.began_ns, bool(self._idle_ns)
        history.step, history.steps_seen = last.step + 1 if last else 0, self.steps.seen
        history.moved_at_ns = max(self._moved_ns, last.end_ns if last else 0)
        history.settled_at_ns = next(iter(self.steps.settled_runs()[0]), 0)
        history.runs.extend(self.steps.runs(since_ns))
        history.steps.extend(self.steps.singles(since_ns))
        history.pauses.extend(self.pauses.since(since_ns))
        self.samples.add_to(history, since_ns)
        if self.ending:
            history.ending.CopyFrom(self.ending)

    def fill_status(self, status: ProcessStatus, folder: str, now_ns: int) -> None:
        """`folder` is that of the job's script."""
        status.state, status.memory_bytes = self._state(now_ns), self.samples.memory_bytes
        if last := self.steps.last:
            status.step, status.step_ns = max(0, last.step + 1), self.steps.usual_ns
            status.step_age_ns = max(0, now_ns - last.end_ns)
        if self.ending:
            status.detail = describe_ending(self.ending)
            return
        status.steps_per_second = self.steps.per_second(now_ns)
        for look in self.pauses.current.looks[-1:] if self.pauses.current else ():
            status.is_waiting = waits_in(look) is not None
            for frame in own_frames(look.stack)[:1]:
                status.detail = f"{frame.function}, {short_file(frame.file, folder)}:{frame.line}"

    def _state(self, now_ns: int) -> str:
        if self.ending:
            return "died" if is_death(self.ending) else "exited"
        if not (last := self.steps.last):
            return "starting"
        if not (pause := self.pauses.current):
            return "idle" if self._idle_ns > last.end_ns else "running"
        if now_ns - pause.start_at_ns <= pause.allowed_ns:
            return "paused"
        state = pause.looks[-1].state if pause.looks else Look.ANSWERED
        return {Look.SILENT: "silent", Look.STOPPED: "stopped"}.get(state, "overdue")

    def _begin_pause(self, step: int, start_ns: int, earlier_steps: int) -> None:
        pause = Pause(step=max(0, step), start_at_ns=start_ns, usual_ns=self.steps.usual_ns)
        pause.is_warm_up, pause.is_captured = earlier_steps < WARM_UP_STEPS, self.is_captured
        self.pauses.begin(pause, self.steps.overdue_ns)

    def _check_drifts(self) -> None:
        starts_ns, medians_ns = self.steps.settled_runs()
        if not starts_ns or self.pauses.current or self.is_captured:
            return
        if not self._idle_ns:  # A server's steps last as long as it waits for requests.
            self.slowdown.check(starts_ns, medians_ns)
        instants_ns, sizes = self.samples.memory()
        first = bisect_left(instants_ns, starts_ns[0])
        self._growth.check(instants_ns[first:], sizes[first:])
