"""What one process was seen doing during a pause, and how to say that."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

from xbaton_core.history.endings import describe_ending
from xbaton_core.history.stacks import inner_frames, package_frame
from xbaton_core.text import printable
from xbaton_protos.history_pb2 import Look
from xbaton_xspace._analysis.history.jobs import Process, agree, ranks_of
from xbaton_xspace._analysis.history.scenes import Scene
from xbaton_xspace._analysis.reduce.history.looks import Glimpse, Position
from xbaton_xspace._analysis.report import StackGroup

_WRAPPER = re.compile(
    r"wrap|decorat|_call_impl$|^(?:inner|__call__|error_handler|timed_next|around_backward)$"
)
_LOOPS, _CHORE = ("fit", "train"), re.compile(r"_?(?:evaluat|validat|save|predict|on_epoch)")
_PLAIN_GROUPS = ("", "default_pg", "undefined")


_Key = TypeVar("_Key", bound=Hashable)


class Sighting:
    """`scene` is None if the process had ended, or was not looked at."""

    def __init__(
        self,
        process: Process,
        scene: Scene | None,
        groups: Iterable[Position] = (),
        *,
        is_running: bool = False,
        has_ended: bool = False,
    ) -> None:
        self.process, self.scene, self.has_ended = process, scene, has_ended
        self.is_running = is_running
        """It goes on making steps."""
        self.groups = {group.name: group for group in groups}
        self.busy_groups = [group for group in self.groups.values() if group.pending]
        self.look = scene.look if scene else None
        self.places = scene.places if scene else ()
        self.stack_waits_in = scene.waits_in if scene else None
        self.is_disabled = scene.is_disabled if scene else has_ended
        """It cannot take part in anything: it has ended, is stopped, or holds the GIL."""
        self.waits_in = self._name_wait()
        """The collective, or whatever else it waits in."""

    def _name_wait(self) -> str | None:
        for group in self.busy_groups[:1]:
            first = group.pending[0]
            unnamed = "a send or receive" if first.is_transfer else "a collective"
            return _wait_name(first.name or self.stack_waits_in or unnamed, group.description)
        return self.stack_waits_in and _wait_name(self.stack_waits_in, "")


@lru_cache(1024)
def _wait_name(name: str, group: str) -> str:
    return printable(name if group in _PLAIN_GROUPS else f"{name} of {group}")


def sighted(process: Process, look: Glimpse | None, *, is_running: bool = False) -> Sighting:
    if not look:
        return Sighting(process, None, is_running=is_running)
    return Sighting(process, process.scene(look.scene), look.positions(), is_running=is_running)


def see_now(process: Process) -> Sighting:
    if process.ended_ns:
        return Sighting(process, None, has_ended=True)
    return sighted(process, process.history.look, is_running=process.history.is_running)


def sort_by_words(
    sightings: Iterable[Sighting], words: Callable[[Sighting], _Key]
) -> dict[_Key, list[Sighting]]:
    """Group by `words`, which is called only once for all that look the same."""
    alike: dict[_Key, list[Sighting]] = {}
    known: dict[Hashable, list[Sighting]] = {}
    for each in sightings:
        looks = each.scene, each.waits_in, each.has_ended and each.process.history.packed_ending
        if (some := known.get(looks)) is None:
            some = known[looks] = alike.setdefault(words(each), [])
        some.append(each)
    return alike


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
        if first.scene and (frame := package_frame(look.stack)) and frame.function != callee:
            inside.append(f"at {first.scene.place(frame)}")
        return f"{be}{there}" + (f" ({', '.join(inside)})" if inside else "")
    return f"{be} in {callee or ('no collective' if first.look else 'an unknown place')}"


def _callee(look: Look) -> str | None:
    """Name what the job's own code has called or, if that runs the whole loop, what it is doing."""
    functions = (each.function for each in reversed(inner_frames(look.stack)))
    callees = [each for each in functions if not _WRAPPER.search(each)]
    if callees and callees[0] in _LOOPS:
        return next((each for each in callees if _CHORE.match(each)), callees[0])
    return next(iter(callees), None)


def grouped(sightings: Sequence[Sighting], waiting: Iterable[Sighting]) -> list[StackGroup]:
    """Join the processes that do the same. The few come first, and those who wait last."""
    waiters = set(waiting)
    return [
        *_stack_groups([each for each in sightings if each not in waiters], is_waiting=False),
        *_stack_groups([each for each in sightings if each in waiters], is_waiting=True),
    ]


def _stack_groups(sightings: Sequence[Sighting], *, is_waiting: bool) -> list[StackGroup]:
    def words_and_place(each: Sighting) -> tuple[str, str]:
        return doing([each], is_waiting=is_waiting), next(map(str, each.places), "")

    found = []
    for (words, place), alike in sort_by_words(sightings, words_and_place).items():
        scene, processes = alike[0].scene, [each.process for each in alike]
        text = f"{ranks_of(processes)} {doing(alike, is_waiting=is_waiting)}"
        text += f", called from {place}" if place and place not in words else ""
        stack = list(map(scene.place, scene.look.stack)) if scene else []
        found.append(StackGroup([each.name for each in processes], text, is_waiting, stack))
    return sorted(found, key=lambda group: len(group.sources))
