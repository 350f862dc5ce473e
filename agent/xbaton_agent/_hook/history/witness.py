"""Noting each step, and telling the agent where the process is."""

from __future__ import annotations

import os
import sys
from time import monotonic_ns, process_time_ns

from xbaton_agent._hook import wire
from xbaton_agent._hook.frameworks.devices import gpus_in_use
from xbaton_agent._hook.history import stacks
from xbaton_agent._hook.history.exits import describe_crash
from xbaton_agent._hook.history.groups import C10D, GroupReader, count_collectives
from xbaton_agent._hook.history.ring import RingWriter
from xbaton_agent._hook.interruptions import is_interruption
from xbaton_agent._hook.recording.memory import anonymous_bytes
from xbaton_agent._hook.threads import get_ident, is_main_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from xbaton_agent._hook.history.meters import Meters
    from xbaton_agent._hook.journal import Journal
    from xbaton_agent._hook.steps import StepCounter

# The stack at a step's end shows the training loop. It seldom changes, so it is seldom read.
_READ_LOOP_EVERY = 256
# Asking PyTorch for its count of collectives is a quarter of what a step costs. Of a shorter step
# than this, the hook would then take over 0.3%.
_MIN_COUNTED_STEP_NS = 25_000_000
_READ_GPUS_EVERY_NS = 5 * 10**9


class Witness:
    """One process's part of the history. A forked child needs a new one."""

    def __init__(self, steps: StepCounter, meters: Meters, journal: Journal) -> None:
        self._steps, self._journal = steps, journal
        self._began_ns = monotonic_ns()
        self._attaching_thread = get_ident()
        self._groups = GroupReader()
        self._meters = meters
        self._ring: RingWriter | None = None
        self.count = 0
        """How many steps it has noted."""
        self._looked_around, self._look_around_at = (0, 0), 0
        """The instant and the count of steps at the last look around, and the count at the next."""
        self._world: Any = None
        """PyTorch's registry of groups. Holding a group would keep the job from closing it."""
        self._loop: stacks.Stack = []
        self._folder = ""
        self._gpus: list[str] = []
        self._read_gpus_after = 0, 0
        """An instant, and a count of steps."""
        self._lacks_ring = False
        """The ring could not be made, as in a sandbox that forbids memfd_create."""

    def note_step(self) -> None:
        """Record the step that has just ended. This runs on the job's thread, so it is quick."""
        try:
            if self.count == self._look_around_at:
                self._look_around()
            self.count += 1
            group = self._world and self._world._default_pg
            collectives = group._get_sequence_number_for_group() if group else 0
            if self._ring:
                loader_ns, gc_ns, compile_ns = self._meters.totals_ns()
                number, end_ns = self._steps.current - 1, self._steps.last_end_ns
                self._ring.write((number, end_ns, loader_ns, gc_ns, compile_ns, collectives))
        except Exception as error:
            if is_interruption(error):
                raise
            self._world, self._lacks_ring = None, not self._ring

    def describe(self) -> dict[str, object]:
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        if isinstance(script, str):  # Python removes it as the script ends.
            self._folder = os.path.dirname(script)[:1000]
        # A sick driver may block the call, so it is not made while steps have stopped.
        due_ns, count = self._read_gpus_after
        if monotonic_ns() >= due_ns and (self.count > count or not self.count):
            self._gpus = gpus_in_use()
            self._read_gpus_after = monotonic_ns() + _READ_GPUS_EVERY_NS, self.count
        found = {"job": _job_key(), "folder": self._folder, "gpus": self._gpus}
        return {"began_ns": self._began_ns, **found}

    def answer(self, request: Mapping[str, Any]) -> tuple[dict[str, object], list[int]]:
        """Answer "look" or "groups". Also return the file descriptors that go with the answer."""
        if request["do"] == "groups":
            return {"groups": self._groups.read()}, []
        thread = self._steps.last_thread or self._attaching_thread
        stack, names = stacks.read_thread(thread, with_names=request["names"])
        spans = self._journal.open_spans.copy().values()
        answer: dict[str, object] = {
            "stack": stack,
            "names": names,
            "thread": thread,
            "cpu_ns": process_time_ns(),
            "memory_bytes": anonymous_bytes(),
            "collectives": count_collectives(),
            "is_idle": any(name == wire.IDLE_SPAN for name, *_ in spans),
        }
        if is_main_thread(thread) and (crash := describe_crash()):
            answer["exit"] = crash
        if request["loop"]:
            answer["loop"] = self._loop
        offer, descriptors = self.share_ring() if request["ring"] else ({}, [])
        return {**answer, **offer}, descriptors

    def share_ring(self) -> tuple[dict[str, object], list[int]]:
        """Return the fields of a packet that hands the ring over, and its file descriptors."""
        offer = {"monotonic_ns": monotonic_ns(), "lacks_ring": self._lacks_ring}
        if self._ring and (descriptor := self._ring.descriptor()) is not None:
            return {**offer, "files": [wire.RING]}, [descriptor]
        return {**offer}, []

    def _look_around(self) -> None:
        self._loop = stacks.stack_from(sys._getframe())
        now_ns, (then_ns, then_count) = monotonic_ns(), self._looked_around
        is_quick = now_ns - then_ns < _MIN_COUNTED_STEP_NS * (self.count - then_count)
        self._world = None if is_quick else getattr(sys.modules.get(C10D), "_world", None)
        self._looked_around = now_ns, self.count
        self._look_around_at = min(4 * self.count + 2, self.count + _READ_LOOP_EVERY)
        if not (self._ring or self._lacks_ring):
            self._ring = RingWriter()
            self._meters.watch_collections()


def _job_key() -> str:
    """Something that all ranks of a job share. Not an address: each host may spell that its way."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    address = getattr(state, "coordinator_address", None) or os.environ.get("MASTER_PORT", "")
    return str(address).rpartition(":")[2][:20]
