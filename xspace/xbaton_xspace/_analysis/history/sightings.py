"""What one process was seen doing during a pause, and how to say that."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from xbaton_core.history.endings import describe_ending
from xbaton_core.history.stacks import inner_frames, package_frame, waits_in
from xbaton_core.text import printable
from xbaton_protos.history_pb2 import Group, Look
from xbaton_xspace._analysis.history.jobs import Process, agree, ranks_of
from xbaton_xspace._analysis.report import Place, StackGroup

_WRAPPER = re.compile(
    r"wrap|decorat|_call_impl$|^(?:inner|__call__|error_handler|timed_next|around_backward)$"
)
_LOOPS, _CHORE = ("fit", "train"), re.compile(r"_?(?:evaluat|validat|save|predict|on_epoch)")
_PLAIN_GROUPS = ("", "default_pg", "undefined")


@dataclass(frozen=True, eq=False)
class Sighting:
    process: Process
    look: Look | None
    """None if the process had ended, or was not looked at."""
    is_running: bool = False
    """It goes on making steps."""
    has_ended: bool = False

    @cached_property
    def groups(self) -> dict[str, Group]:
        return {group.name: group for group in self.look.groups} if self.look else {}

    @cached_property
    def busy_groups(self) -> list[Group]:
        return [group for group in self.groups.values() if group.pending]

    @cached_property
    def places(self) -> list[Place]:
        """Its own frames, the innermost first."""
        return self.process.own_places(self.look.stack) if self.look else []

    @cached_property
    def stack_waits_in(self) -> str | None:
        """What its stack shows it to wait in. One that is stopped waits for nobody."""
        look = self.look
        return waits_in(look) if look and look.state != Look.STOPPED else None

    @property
    def is_disabled(self) -> bool:
        """Whether it cannot take part in anything: it has ended, is stopped, or holds the GIL."""
        if not (look := self.look):
            return self.has_ended
        is_locked = look.state == Look.SILENT and (look.holds_gil or not look.stack)
        return look.state == Look.STOPPED or (is_locked and not self.stack_waits_in)

    @property
    def waits_in(self) -> str | None:
        """Name the collective, or whatever else it waits in."""
        for group in self.busy_groups[:1]:
            first = group.pending[0]
            unnamed = "a send or receive" if first.is_transfer else "a collective"
            name = first.name or self.stack_waits_in or unnamed
            is_plain = group.description in _PLAIN_GROUPS
            return printable(name if is_plain else f"{name} of {group.description}")
        return self.stack_waits_in and printable(self.stack_waits_in)


def doing(alike: Sequence[Sighting], *, is_waiting: bool, is_past: bool = False) -> str:
    """Return words that can follow the names of these processes, which all do the same."""
    first = alike[0]
    be = agree(alike, "was", "were") if is_past else agree(alike, "is", "are")

    def verb(stem: str, past: str) -> str:
        return past if is_past else agree(alike, f"{stem}s", stem)

    if first.has_ended:
        return describe_ending(first.process.history.ending, is_plural=len(alike) > 1)
    place = next(map(str, first.places), None)
    if is_waiting:
        what = first.waits_in
        return f"{verb('wait', 'waited')} in {what or place or 'a collective'}"
    look, there = first.look or Look(), f" in {place}" if place else ""
    if look.state == Look.STOPPED:
        return f"{be} stopped by a signal or a debugger{there}"
    if first.is_disabled:
        return f"{verb('hold', 'held')} Python's lock{there}"
    callee = first.waits_in or _callee(look)
    if place:
        inside = [f"in {printable(callee)}"] if callee else []
        # When a library runs the loop, the job's own line is the same whatever happens.
        if (frame := package_frame(look.stack)) and frame.function != callee:
            inside.append(f"at {first.process.place(frame)}")
        return f"{be}{there}" + (f" ({', '.join(inside)})" if inside else "")
    return f"{be} in {callee or ('no collective' if first.look else 'an unknown place')}"


def _callee(look: Look) -> str | None:
    """Name what the job's own code has called or, if that runs the whole loop, what it is doing."""
    functions = (each.function for each in reversed(inner_frames(look.stack)))
    callees = [each for each in functions if not _WRAPPER.search(each)]
    if callees and callees[0] in _LOOPS:
        return next((each for each in callees if _CHORE.match(each)), callees[0])
    return next(iter(callees), None)


def grouped(sightings: Sequence[Sighting], waiting: Collection[Sighting]) -> list[StackGroup]:
    """Join the processes that do the same. The few come first, and those who wait last."""
    groups: dict[tuple[bool, str, str], list[Sighting]] = defaultdict(list)
    for each in sightings:
        is_waiting, place = each in waiting, next(map(str, each.places), "")
        groups[is_waiting, doing([each], is_waiting=is_waiting), place].append(each)
    found = []
    for (is_waiting, words, place), alike in groups.items():
        first, processes = alike[0], [each.process for each in alike]
        text = f"{ranks_of(processes)} {doing(alike, is_waiting=is_waiting)}"
        text += f", called from {place}" if place and place not in words else ""
        stack = [first.process.place(frame) for frame in first.look.stack] if first.look else []
        found.append(StackGroup([each.name for each in processes], text, is_waiting, stack))
    return sorted(found, key=lambda group: (group.is_waiting, len(group.sources)))
