"""Writing and reading many protobuf fields at once, without running Python code for each.

A `ByteColumn` holds one byte string for each row. Encode each field as a column, and `join` the
columns into messages. NumPy copies a short byte string as one item in some ten nanoseconds, if
all strings in one call are equally long. So the work here is to copy uneven strings in few such
calls. Columns of some ten thousand rows are quickest, since they stay in the CPU's cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._format.wire import DELIMITED, FIXED64, VARINT, encode_varint

Octets = NDArray[np.uint8]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Integers = NDArray[np.integer[Any]]

PADDING = bytes(32)
"""Append this to bytes that are to be read, since reading a field may look past its end."""

# By a varint's size: the bits that say "more follows" in its first eight bytes.
_CONTINUATIONS = np.array(
    [int.from_bytes(b"\x80" * 8) >> 8 * max(0, 9 - n) for n in range(11)], "u8"
)
# Copying more than this beyond a string's end would cost more than another call.
_MAX_EXCESS_BYTES = 64


@dataclass(frozen=True, slots=True)
class ByteColumn:
    """A byte string for each row, as a range of `octets`. Ranges may overlap, and leave gaps."""

    octets: Octets
    starts: Ints
    sizes: Ints

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> "ByteColumn":
        sizes = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls(np.frombuffer(b"".join(strings), np.uint8), sizes.cumsum() - sizes, sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: Integers | Bools | slice) -> "ByteColumn":
        """Choose, repeat or reorder rows. No bytes are copied."""
        return ByteColumn(self.octets, self.starts[rows], self.sizes[rows])

    def only_where(self, mask: Bools) -> "ByteColumn":
        """Empty the other rows, as for an optional field."""
        return ByteColumn(self.octets, self.starts, self.sizes * mask)

    def packed(self) -> "ByteColumn":
        """Return the column with its rows back to back, so that `octets` is their concatenation."""
        is_packed = np.array_equal(self.starts, self.sizes.cumsum() - self.sizes)
        return self if is_packed and self.sizes.sum() == len(self.octets) else join(self)

    def tobytes(self) -> bytes:
        return self.packed().octets.tobytes()

    def tolist(self) -> list[bytes]:
        packed = self.packed()
        joined, starts = packed.octets.tobytes(), packed.starts.tolist()
        return [joined[a:b] for a, b in zip(starts, [*starts[1:], len(joined)], strict=False)]


Part = ByteColumn | bytes
"""A piece of every row. Plain bytes are the same in all rows."""


def varints(values: Integers, prefix: bytes = b"") -> ByteColumn:
    """Encode integers, each after a prefix of up to 8 bytes. A negative one takes ten bytes."""
    numbers: Integers = values.astype(np.uint64)
    sizes = varint_sizes(numbers)
    longest = sizes.max(initial=1)
    words = np.empty((len(numbers), 2 if longest <= 8 else 3), "<u8")
    if longest > 8:
        high = numbers >> 56  # Its top bit doubles as the ninth byte's "more follows".
        words[:, 2] = high | high >> 7 << 8
    # Spread the low 56 bits over eight bytes, by halving each group of bits three times.
    if longest > 4:
        numbers = numbers & 0xFFF_FFFF | (numbers & 0xFF_FFFF_F000_0000) << 4
    if longest > 2:
        numbers = numbers & 0x3FFF_0000_3FFF | (numbers & 0xFFF_C000_0FFF_C000) << 2
    if longest > 1:
        numbers = numbers & 0x7F_007F_007F_007F | (numbers & 0x3F80_3F80_3F80_3F80) << 1
        numbers |= _CONTINUATIONS[sizes]
    words[:, 1] = numbers
    return _prefixed(words, sizes, prefix)


def prefix_each(column: ByteColumn, prefixes: ByteColumn) -> ByteColumn:
    """Join a prefix of up to 8 bytes to each row of new, bare `varints`, in their own spare room.

    At least 8 bytes must come before the end of each prefix.
    """
    ends = prefixes.starts + prefixes.sizes
    column.octets.view("<i8")[column.starts // 8 - 1] = read_fixed64(prefixes.octets, ends - 8)
    return ByteColumn(column.octets, column.starts - prefixes.sizes, column.sizes + prefixes.sizes)


def varint_sizes(values: Integers) -> Ints:
    numbers, sizes = values.astype(np.uint64, copy=False), np.ones(len(values), np.uint8)
    for bits in range(7, int(numbers.max(initial=0)).bit_length(), 7):
        sizes += (numbers >= 1 << bits).view(np.uint8)
    return sizes.astype(np.int64)


def varint_fields(number: int, values: Integers) -> ByteColumn:
    return varints(values, encode_varint(number << 3 | VARINT))


def fixed64_fields(number: int, values: NDArray[np.float64] | Integers) -> ByteColumn:
    """Encode floats as `double` fields, or integers as `fixed64` ones."""
    words = np.empty((len(values), 2), "<u8")
    words[:, 1] = values.view(np.uint64) if values.dtype == np.float64 else values
    return _prefixed(words, np.full(len(values), 8), encode_varint(number << 3 | FIXED64))


def delimited_fields(number: int, *parts: Part) -> list[Part]:
    """Return the parts of a string or message field with this content, to pass on to `join`.

    Calls can nest, and no bytes are copied: `join(*delimited_fields(1, *delimited_fields(2, x)))`.
    """
    return [varints(sizes_of(parts), encode_varint(number << 3 | DELIMITED)), *parts]


def sizes_of(parts: Sequence[Part]) -> Ints:
    """Return the size that each row will have once joined. At least one part is a column."""
    first, *others = (part.sizes for part in parts if isinstance(part, ByteColumn))
    return sum(others, first + sum(len(part) for part in parts if isinstance(part, bytes)))


def join(*parts: Part) -> ByteColumn:
    """Concatenate the parts within each row. The result is packed."""
    sizes = sizes_of(parts)
    ends = sizes.cumsum()
    starts = ends - sizes
    octets = np.empty(sizes.sum(), np.uint8)
    places = starts.copy()
    for part in parts if len(octets) else ():
        if isinstance(part, ByteColumn):
            _copy(part, octets, places, ends)
            places += part.sizes
        elif part:
            _items(octets, len(part))[places] = np.void(part)
            places += len(part)
    return ByteColumn(octets, starts, sizes)


def join_runs(column: ByteColumn, counts: Integers) -> ByteColumn:
    """Concatenate each run of `counts[i]` consecutive rows into one, as for a repeated field."""
    packed = column.packed()
    bounds = np.append(packed.starts, len(packed.octets))[np.append(0, counts.cumsum())]
    return ByteColumn(packed.octets, bounds[:-1], bounds[1:] - bounds[:-1])


def stack(columns: Sequence[ByteColumn]) -> ByteColumn:
    """Return the rows of the first column, then those of the second, and so on."""
    offsets = np.cumsum([0, *(len(column.octets) for column in columns[:-1])])
    return ByteColumn(
        np.concatenate([column.octets for column in columns]),
        np.concatenate([each.starts + at for each, at in zip(columns, offsets, strict=True)]),
        np.concatenate([column.sizes for column in columns]),
    )


def read_varints(octets: Octets, starts: Ints) -> tuple[Ints, Ints]:
    """Return the varint at each position, and the position after it. `octets` end in `PADDING`.

    At most ten bytes are read. If the last of them says that more follows, the data is damaged.
    """
    firsts = octets.take(starts)
    longer = (firsts >= 0x80).nonzero()[0]
    if 2 * len(longer) > len(starts):
        return _read_long_varints(octets, starts)
    values, afters = firsts.astype(np.int64), starts + 1
    if len(longer):
        values[longer], afters[longer] = _read_long_varints(octets, starts[longer])
    return values, afters


def read_fixed64(octets: Octets, starts: Ints) -> Ints:
    return _items(octets, 8)[starts].view("<i8")


def _read_long_varints(octets: Octets, starts: Ints) -> tuple[Ints, Ints]:
    values = read_fixed64(octets, starts)
    # The top bit of each byte that could be the last, then all bits up to the lowest of those.
    stops = ~(values | 0x7F7F_7F7F_7F7F_7F7F)
    masks = stops ^ (stops - 1)
    values &= masks & 0x7F7F_7F7F_7F7F_7F7F
    # The product's top byte is the number of bytes in the mask.
    afters = starts + ((masks & 0x0101_0101_0101_0101) * 0x0101_0101_0101_0101 >> 56)
    # Close the gaps between the groups of seven bits, by doubling each group three times.
    values -= (values & 0x7F00_7F00_7F00_7F00) >> 1
    values -= ((values & 0x3FFF_0000_3FFF_0000) >> 2) * 3
    values -= (values >> 32 << 28) * 15
    if len(longest := (stops == 0).nonzero()[0]):
        ninths, tenths = (octets[starts[longest] + n].astype(np.int64) for n in (8, 9))
        has_tenth = ninths >> 7
        values[longest] |= (ninths & 0x7F | has_tenth * tenths << 7) << 56
        afters[longest] += 1 + has_tenth
    return values, afters


def _prefixed(words: NDArray[np.uint64], sizes: Ints, prefix: bytes) -> ByteColumn:
    """Make a column of rows of words. The first word is free, and the prefix goes at its end."""
    words[:, 0] = int.from_bytes(prefix.rjust(8, b"\0"), "little")
    starts = np.arange(8 - len(prefix), words.nbytes + 8 - len(prefix), 8 * words.shape[1])
    return ByteColumn(words.reshape(-1).view(np.uint8), starts, sizes + len(prefix))


def _copy(column: ByteColumn, target: Octets, places: Ints, limits: Ints) -> None:
    """Copy each row to its place. The bytes after it, up to its limit, may be overwritten."""
    source, starts, sizes = column.octets, column.starts, column.sizes
    longest = int(sizes.max())
    # One call copies as much of every row as there is room for in all. Often that is everything.
    room = min((limits - places).min(), len(source) - starts.max())
    if width := max(0, int(min(longest, room, _MAX_EXCESS_BYTES))):
        _items(target, width)[places] = _items(source, width)[starts]
    if width == longest:
        return
    rest = (sizes > width).nonzero()[0]
    starts, sizes, places = starts[rest], sizes[rest], places[rest]
    # A string of `width` to twice `width` bytes is covered by its first and its last `width`.
    while True:
        width = int(sizes.min())
        to, of = _items(target, width), _items(source, width)
        to[places] = of[starts]
        if width < longest:
            excess = sizes - width
            to[places + excess] = of[starts + excess]
        if longest <= 2 * width:
            return
        rest = (sizes > 2 * width).nonzero()[0]
        starts, sizes, places = starts[rest], sizes[rest], places[rest]


def _items(octets: Octets, width: int) -> NDArray[np.void]:
    """View the bytes as overlapping items of `width` bytes, one starting at each byte."""
    return np.ndarray(len(octets) - width + 1, f"V{width}", octets, strides=(1,))
