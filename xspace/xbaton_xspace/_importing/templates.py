"""Decoding each distinct template once, rather than each event.

json_numbers.py leaves holes where it cut an event's numbers out. Decoded, a template is the event
with TIME for its `ts` and `dur`, and a Slot for each other number. A reader looks at that once, for
all events that share it. An event with a hole anywhere unexpected is decoded alone, and in full.
"""

from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import count, repeat
from typing import Any, Final

import msgspec
import numpy as np

from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import Kind, Slot
from xbaton_xspace._importing.json_numbers import DOUBLE_HOLE, FILL, INTEGER_HOLE, TIME_HOLE, Batch
from xbaton_xspace._importing.trace_json import as_uint, is_too_deep

TIME: Final = object()

MAX_KNOWN_BYTES = 32 << 20
_ENTRY_BYTES = 100
_UNKNOWN, _UNSHARED = -1, -2

_HOLES = DOUBLE_HOLE + TIME_HOLE + INTEGER_HOLE
_TEXT = bytes(range(256)).translate(None, _HOLES)
_ALL_ALIKE = bytes.maketrans(_HOLES, INTEGER_HOLE * len(_HOLES))
# To be decoded, each hole is filled with a number that no writer would spell so: its slot, this
# mark, and the byte that gives its kind, in decimal.
_MARK = b"E-0000"

JsonEvent = dict[str, Any]


def uint_or_slot(value: object) -> int | Slot | None:
    return value if isinstance(value, Slot) else as_uint(value)


class Templates:
    def __init__(
        self,
        learn: Callable[[Any], int],
        can_share: Callable[[JsonEvent], bool],
        kept_keys: Collection[str] = (),
    ) -> None:
        """`learn` reads a template or a lone event, and returns its number, from 0.

        It gets a template only if `can_share` says so, and none of `kept_keys` has a hole.
        """
        self._learn, self._can_share, self._kept_keys = learn, can_share, frozenset(kept_keys)
        self._known: dict[bytes, int] = {}
        self._known_bytes = 0
        self._is_outdated = False

    def forget(self) -> None:
        """Have later events learnt anew, because what a template means has changed."""
        self._known, self._known_bytes, self._is_outdated = {}, 0, True

    def identify(self, batch: Batch) -> Ints:
        """Return each event's number. The times of an event that is learnt alone become zero."""
        numbers, done = np.empty(len(batch.templates), np.int64), 0
        while done < len(numbers):
            if self._known_bytes > MAX_KNOWN_BYTES:
                self.forget()
            self._is_outdated = False
            found = map(self._known.get, batch.templates[done:], repeat(_UNKNOWN))
            numbers[done:] = np.fromiter(found, np.int64, len(numbers) - done)
            done = self._learn_unknown(batch, numbers, done)
        return numbers

    def _learn_unknown(self, batch: Batch, numbers: Ints, first: int) -> int:
        """Fill in missing numbers in the file's order. Return up to where all numbers hold."""
        known, templates, results = self._known, batch.templates, numbers.data
        for index in (first + np.flatnonzero(numbers[first:] < 0)).tolist():
            if (number := known.get(templates[index])) is None:
                number = self._number(templates[index])
            if number == _UNSHARED:
                number = self._learn(batch.run.decode(index))
                batch.times_ns[:, index] = 0
            results[index] = number
            if self._is_outdated:
                return index + 1
        return len(numbers)

    def _number(self, template: bytes) -> int:
        # Templates that differ only in the widths of their holes mean the same.
        plain = template.translate(None, FILL)
        if (number := self._known.get(plain)) is None:
            event = self._decoded(plain)
            number = self._learn(event) if event and self._can_share(event) else _UNSHARED
            self._known[plain] = number
            self._known_bytes += len(plain) + _ENTRY_BYTES
        self._known[template] = number
        self._known_bytes += len(template) + _ENTRY_BYTES
        return number

    def _decoded(self, template: bytes) -> JsonEvent | None:
        """Decode a template, unless a hole lies outside the event's own fields and arguments."""
        if _MARK in template:
            return None
        holes = template.translate(None, _TEXT)
        pattern = template.translate(_ALL_ALIKE).replace(b"%", b"%%").replace(INTEGER_HOLE, b"%b")
        try:
            event = _decode(pattern % _fillings(holes))
        except (msgspec.DecodeError, RecursionError):  # Only Python's own decoder accepts NaN.
            return None
        if not isinstance(event, dict) or is_too_deep(event, template):
            return None
        slotted = [key for key, value in event.items() if type(value) is Slot]
        if "ts" in slotted or "dur" in slotted:
            return None
        if isinstance(arguments := event.get("args"), dict):
            slotted += [key for key, value in arguments.items() if type(value) is Slot]
        times = (event.get("ts") is TIME) + (event.get("dur") is TIME)
        are_all_found = times == holes.count(TIME_HOLE) and times + len(slotted) == len(holes)
        return event if are_all_found and self._kept_keys.isdisjoint(slotted) else None


@lru_cache(256)
def _fillings(holes: bytes) -> tuple[bytes, ...]:
    slots = count()
    return tuple(
        b"%d%b%d" % (0 if hole in TIME_HOLE else next(slots), _MARK, hole) for hole in holes
    )


@lru_cache(4096)
def _fraction(text: str) -> object:
    """Return what a filling stands for. A true fraction stays as its digits, in bytes."""
    slot, mark, hole = text.encode().partition(_MARK)
    if not mark:
        return slot
    if int(hole) in TIME_HOLE:
        return TIME
    return Slot(int(slot), Kind.INTEGER if int(hole) in INTEGER_HOLE else Kind.BITS_OF_DOUBLE)


_decode = msgspec.json.Decoder(float_hook=_fraction).decode
