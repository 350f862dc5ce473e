"""Lists of hosts as Slurm and pdsh write them: `node[01-04,09]:8471,login:8471`."""

import re
from collections.abc import Iterator
from itertools import product
from math import prod

MAX_HOSTS = 65_536

_ENTRY = re.compile(r"(?:\[[0-9,-]+\]|[^\s,;])+")
# An IPv6 address has a colon in its brackets, so it is never taken for a range.
_RANGE = re.compile(r"\[([0-9,-]+)\]")
_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_MAX_NAME_LENGTH = 300


def entries(text: str) -> list[str]:
    """Split a list of hosts into its entries, without expanding their ranges."""
    return _ENTRY.findall(text)


def expand(text: str) -> Iterator[str]:
    """Yield each entry of a list, with its ranges written out; or raise ValueError."""
    for entry in entries(text):
        if not (pieces := _RANGE.split(entry))[1:]:
            yield entry
            continue
        if len("0".join(pieces[::2])) > _MAX_NAME_LENGTH:
            raise ValueError(f"{entry[:60]!r}... is too long for a host's name")
        ranges = [[_parse_span(span, entry) for span in piece.split(",")] for piece in pieces[1::2]]
        if prod(sum(len(numbers) for numbers, _ in spans) for spans in ranges) > MAX_HOSTS:
            raise ValueError(f"{entry[:60]!r} stands for more than {MAX_HOSTS:,} hosts")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [
            [f"{number:0{width}}" for numbers, width in spans for number in numbers]
            for spans in ranges
        ]
        yield from map("".join, product(*choices))


def _parse_span(text: str, entry: str) -> tuple[range, int]:
    """Parse `01-04` or `09` into the numbers, and the width to which they are padded."""
    match = _SPAN.fullmatch(text)
    if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise ValueError(f"{entry[:60]!r} has a bad range; write it like node[01-04,09], low first")
    return numbers, len(match[1])
