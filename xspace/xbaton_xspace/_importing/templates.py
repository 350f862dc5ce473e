"""Decoding each distinct template once, rather than each event.

json_numbers.py leaves holes where it cut an event's numbers out. Decoded, a template is the event
with TIME for its `ts` and `dur`, and a Slot for each other number. A reader looks at that once, for
all events that share it. An event with a hole anywhere unexpected is decoded alone, and in full.
"""

import json
from collections.abc import Callable, Collection, Iterator
from itertools import repeat
from typing import Any, Final

import numpy as np

from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import Kind, Slot
from xbaton_xspace._importing.json_numbers import DOUBLE_HOLE, FILL, INTEGER_HOLE, TIME_HOLE, Batch
from xbaton_xspace._importing.trace_json import as_uint, is_too_deep

TIME: Final = object()

MAX_KNOWN_BYTES = 32 << 20
_ENTRY_BYTES = 100
_UNKNOWN, _UNSHARED = -1, -2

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
        self._slots: list[Slot] = []
        self._unused: Iterator[Slot] = iter(())
        decoder = json.JSONDecoder(parse_float=str.encode, parse_constant=self._hole)
        self._decode = decoder.raw_decode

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
        if b"NaN" in template or b"Infinity" in template:  # These will stand for the holes.
            return None
        integers = template.count(INTEGER_HOLE) + template.count(DOUBLE_HOLE)
        self._slots += map(Slot, range(len(self._slots), integers))
        self._unused = iter(self._slots)
        encoded = template.replace(INTEGER_HOLE, b"NaN").replace(TIME_HOLE, b"Infinity")
        text = encoded.replace(DOUBLE_HOLE, b"-Infinity").decode()
        try:
            event = self._decode(text)[0]
        except RecursionError:
            return None
        if not isinstance(event, dict) or is_too_deep(event, text):
            return None
        slotted = [key for key, value in event.items() if type(value) is Slot]
        if "ts" in slotted or "dur" in slotted:
            return None
        if isinstance(arguments := event.get("args"), dict):
            slotted += [key for key, value in arguments.items() if type(value) is Slot]
        is_sound = len(slotted) == integers and self._kept_keys.isdisjoint(slotted)
        timed = (event.get("ts") is TIME) + (event.get("dur") is TIME)
        return event if is_sound and timed == template.count(TIME_HOLE) else None

    def _hole(self, constant: str) -> object:
        if constant == "Infinity":
            return TIME
        slot = next(self._unused)
        return slot if constant == "NaN" else Slot(slot.index, Kind.BITS_OF_DOUBLE)
