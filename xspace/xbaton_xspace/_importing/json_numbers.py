"""Cutting the numbers out of JSON events, for thousands of events at once.

Decoding an event makes a Python object for each of its values, which is most of what `json.loads`
costs. But events differ mainly in their times and ids. So NumPy parses those straight from the
text, eight digits at a time, and blanks them. What is left of an event is its *template*.

This looks only at the bytes around each colon, so a number may be cut from inside a string, and an
unusual one may be left in. Neither gives a wrong result: templates.py checks where the holes are.
"""

import io
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._format.columns import Ints
from xbaton_xspace._importing.trace_json import Run

# These bytes never occur in UTF-8. A hole begins with the one for its kind, and is then filled.
DOUBLE_HOLE, TIME_HOLE, INTEGER_HOLE, FILL = b"\xfc", b"\xfd", b"\xfe", b"\xff"
# A longer time stays in its template. Two that are shorter can be added to 2**62 in 64 bits.
_MAX_US = 2 * 10**15
_MAX_DIGITS = 18
_PADDING = bytes(64)

_POWERS_OF_TEN = 10 ** np.arange(_MAX_DIGITS + 1)
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_EACH_BYTE = 0x0101_0101_0101_0101

Words = NDArray[np.uint64]


@dataclass(frozen=True, slots=True)
class Batch:
    run: Run
    templates: list[bytes]
    times_ns: Ints
    """Two rows: each event's `ts` and `dur`, or 0 where none was cut out."""
    ts_places: Ints
    """Two rows: where each event's `ts` starts and ends in its text."""
    integers: Ints
    """In the order of their holes. A double is here as its bits."""
    counts: Ints
    """How many consecutive integers belong to each event."""


class _Numbers(NamedTuple):
    starts: Ints
    ends: Ints
    values: Ints

    def where(self, is_kept: NDArray[np.bool_]) -> "_Numbers":
        return self if is_kept.all() else _Numbers(*(each[is_kept] for each in self))


class NumberCutter:
    """Cuts out `ts`, `dur`, and the positive integers of all keys but `kept_keys`.

    Negative integers are cut only for `signed_keys`, and fractions only for `double_keys`.
    Keys are told apart by their ends.
    """

    def __init__(
        self, kept_keys: Collection[str], signed_keys: Collection[str], double_keys: Collection[str]
    ) -> None:
        self._kept, self._signed = _endings(kept_keys), _endings(signed_keys)
        self._doubles = _endings(double_keys)

    def cut(self, run: Run) -> Batch:
        text, sizes = bytearray().join([_PADDING, *run.texts, _PADDING]), list(map(len, run.texts))
        bounds = np.cumsum([len(_PADDING), *sizes])
        octets = np.frombuffer(text, np.uint8)
        words: Words = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
        stamps, durations, integers, doubles = found = self._find(octets, words)

        times_ns, ts_places = np.zeros((2, 2, len(sizes)), np.int64)
        stamped, lasting = (np.searchsorted(bounds, it.starts) - 1 for it in (stamps, durations))
        times_ns[0, stamped], times_ns[1, lasting] = stamps.values, durations.values
        ts_places[0, stamped] = stamps.starts - bounds[stamped]
        ts_places[1, stamped] = stamps.ends - bounds[stamped]
        holes = TIME_HOLE, TIME_HOLE, INTEGER_HOLE, DOUBLE_HOLE
        for numbers, hole in zip(found, holes, strict=True):
            _blank(words, numbers)
            octets[numbers.starts] = ord(hole)
        templates = list(map(io.BytesIO(memoryview(text)[len(_PADDING) :]).read, sizes))
        counts = np.diff(sum(np.searchsorted(it.starts, bounds) for it in (integers, doubles)))
        places = np.searchsorted(integers.starts, doubles.starts)
        values = np.insert(integers.values, places, doubles.values)
        return Batch(run, templates, times_ns, ts_places, values, counts)

    def _find(self, octets: NDArray[np.uint8], words: Words) -> tuple[_Numbers, ...]:
        """Return each `ts`, each `dur`, the integers and the doubles."""
        keys, starts, firsts = _values_of_keys(octets, words)
        is_ts, is_dur = keys >> 8 == _ending("ts") >> 8, keys == _ending("dur")
        is_digit, is_negative = firsts - ord("0") < 10, firsts == ord("-")
        is_integer = is_digit & (firsts != ord("0")) & ~_is_among(keys, self._kept)
        is_integer |= is_negative & _is_among(keys, self._signed)
        return (
            _times(octets, words, starts.compress(is_ts & (is_digit | is_negative))),
            _times(octets, words, starts.compress(is_dur & is_digit)),
            _integers(octets, words, starts.compress(is_integer & ~is_ts & ~is_dur)),
            _doubles(octets, words, starts.compress(is_digit & _is_among(keys, self._doubles))),
        )


def _ending(key: str) -> int:
    """Return the last four bytes before a key's closing quote, as a number."""
    return int.from_bytes(f' "{key}'.encode()[-4:], "little")


def _endings(keys: Collection[str]) -> list[int]:
    return sorted(set(map(_ending, keys)))


def _is_among(keys: NDArray[np.uint32], endings: list[int]) -> NDArray[np.bool_]:
    found = np.zeros(len(keys), bool)
    for ending in endings:
        found |= keys == ending
    return found


def _values_of_keys(
    octets: NDArray[np.uint8], words: Words
) -> tuple[NDArray[np.uint32], Ints, NDArray[np.uint8]]:
    """For each colon, return the ending of its key, its value's place, and the byte there."""
    colons = np.flatnonzero(octets == ord(":"))
    around = words[colons - 5]
    before, first, second = (around.view(np.uint8)[place::8].copy() for place in (4, 6, 7))
    is_spaced = first == ord(" ")
    firsts = np.where(is_spaced, second, first) * (before == ord('"'))
    return around.astype(np.uint32), colons + 1 + is_spaced, firsts


def _integers(octets: NDArray[np.uint8], words: Words, starts: Ints) -> _Numbers:
    is_negative = octets[starts] == ord("-")
    values, counts = _digits(words, starts + is_negative)
    ends = starts + is_negative + counts
    np.negative(values, values, where=is_negative)
    afters = octets[ends]
    is_whole = (afters != ord(".")) & (afters | 0x20 != ord("e"))
    return _Numbers(starts, ends, values).where(is_whole & (counts > 0) & (counts <= _MAX_DIGITS))


def _doubles(octets: NDArray[np.uint8], words: Words, starts: Ints) -> _Numbers:
    """Parse the numbers that have a point. Few events have any, and Python rounds them right."""
    if not len(starts):
        return _Numbers(starts, starts, starts)
    points = starts + _digits(words, starts)[1]
    ends = points + 1 + _digits(words, points + 1)[1]
    is_plain = (octets[points] == ord(".")) & ~np.isin(octets[ends], list(b"0123456789eE"))
    starts, ends = starts[is_plain], ends[is_plain]
    texts = map(octets.data.__getitem__, map(slice, starts.tolist(), ends.tolist()))
    return _Numbers(starts, ends, np.fromiter(map(float, texts), np.float64).view(np.int64))


def _times(octets: NDArray[np.uint8], words: Words, starts: Ints) -> _Numbers:
    """Parse microseconds as nanoseconds, exactly. Half a nanosecond rounds to an even one."""
    is_negative = octets[starts] == ord("-")
    whole_us, counts = _digits(words, starts + is_negative)
    ends = starts + is_negative + counts
    is_plain = (counts > 0) & (counts <= _MAX_DIGITS) & (whole_us < _MAX_US)
    has_point = octets[ends] == ord(".")
    fractions, decimals = _digits(words, ends + has_point)  # None follow where there is no point.
    ends += has_point + decimals
    is_plain &= (octets[ends] | 0x20 != ord("e")) & (decimals <= _MAX_DIGITS)
    values_ns = whole_us * 1000 + fractions * _POWERS_OF_TEN.take(3 - decimals, mode="clip")
    if len(fine := np.flatnonzero(is_plain & (decimals > 3))):
        unit = _POWERS_OF_TEN[decimals[fine] - 3]
        part_ns, rest = np.divmod(fractions[fine], unit)
        values_ns[fine] = whole_us[fine] * 1000 + part_ns + (2 * rest + (part_ns & 1) > unit)
    np.negative(values_ns, values_ns, where=is_negative)
    return _Numbers(starts, ends, values_ns).where(is_plain)


def _digits(words: Words, starts: Ints, max_words: int = 3) -> tuple[Ints, Ints]:
    """Return the value and the length of the digits at each place. Long ones overflow."""
    digits: NDArray[np.integer[Any]] = words[starts]
    digits ^= 0x30 * _EACH_BYTE
    # Set each byte's top bit unless it is 0 to 9. The lowest of those bits ends the number.
    others = (digits + 0x76 * _EACH_BYTE | digits) & 0x80 * _EACH_BYTE
    counts = ((others - 1 & ~others) >> 7 & _EACH_BYTE) * _EACH_BYTE >> 56
    digits <<= 64 - 8 * counts
    # Join neighbouring digits into pairs, then pairs into fours, and those into one number.
    digits = digits * (10 << 8 | 1) >> 8 & 0x00FF_00FF_00FF_00FF
    digits = digits * (100 << 16 | 1) >> 16 & 0x0000_FFFF_0000_FFFF
    values, lengths = (digits * (10_000 << 32 | 1) >> 32).view(np.int64), counts.view(np.int64)
    if max_words > 1 and len(longer := np.flatnonzero(lengths == 8)):
        rest, more = _digits(words, starts[longer] + 8, max_words - 1)
        values[longer] = values[longer] * _POWERS_OF_TEN[more] + rest
        lengths[longer] += more
    return values, lengths


def _blank(words: Words, numbers: _Numbers) -> None:
    starts, lengths = numbers.starts, numbers.ends - numbers.starts
    while len(starts):
        masks = _LOW_BYTES.take(lengths, mode="clip")
        for half in slice(0, None, 2), slice(1, None, 2):  # Neighbours may lie within one word.
            words[starts[half]] |= masks[half]
        longer = np.flatnonzero(lengths > 8)
        starts, lengths = starts[longer] + 8, lengths[longer] - 8
