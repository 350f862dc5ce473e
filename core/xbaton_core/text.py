"""Decoding text, making names safe and distinct, and formatting sizes and times."""

import json
import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from itertools import chain, count, groupby, islice
from typing import TypeVar

T = TypeVar("T")

_MAX_NAME_LENGTH = 100


def decode(content: bytes, errors: str = "replace") -> str:
    """Read UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return content.decode(json.detect_encoding(content), errors)


class Names:
    """Hands out names that are distinct even on a file system that ignores case."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {name.casefold() for name in taken}

    def claim(self, *choices: str) -> str:
        """Reserve and return the first free choice, or else the last choice with a number added."""
        numbered = (f"{choices[-1]}-{number}" for number in count(2))
        name = next(n for n in chain(choices, numbered) if n.casefold() not in self._taken)
        self._taken.add(name.casefold())
        return name


def file_safe(name: str) -> str:
    """Reduce a name to what XProf accepts as a file's stem."""
    return re.sub(r"[^A-Za-z0-9._-]|^[.-]", "_", name)[:_MAX_NAME_LENGTH] or "_"


def printable(text: str) -> str:
    """Make text from a host or a file safe for one line of a terminal."""
    if text.isprintable():
        return text.strip()
    return "".join(character if character.isprintable() else " " for character in text).strip()


def natural_key(name: str) -> list[tuple[int, str]]:
    """Return a sort key that puts w10 after w9."""
    runs = re.split(r"(\d{1,18})", name)
    return [(int(run), "") if run.isdecimal() else (-1, run) for run in runs]


def distinct(items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))


def plural(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def first_few(names: Collection[str], limit: int = 20) -> str:
    """Join names with commas, and only count those past the limit."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(islice(names, limit)) + more


def number_ranges(numbers: list[int]) -> str:
    """Write sorted numbers like `2-7, 9`."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    texts = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(texts[:8]) + (", ..." if texts[8:] else "")


def format_bytes(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size} B"


def format_instant(unix_ns: int) -> str:
    return f"{datetime.fromtimestamp(unix_ns // 10**9, UTC):%F %T}.{unix_ns // 10**6 % 1000:03} UTC"


def format_ns(duration_ns: int) -> str:
    """Format a duration to about three digits. 90 s stays in seconds, and 90 min in minutes."""
    for unit, scale_ns in ("days", 86_400e9), ("h", 3600e9), ("min", 60e9), ("s", 1e9), ("ms", 1e6):
        if abs(duration_ns) >= (scale_ns if unit in ("s", "ms") else 2 * scale_ns):
            return f"{float(f'{duration_ns / scale_ns:.3g}'):g} {unit}"
    return f"{round(duration_ns / 1e3)} µs"


def format_signed_ns(offset_ns: int) -> str:
    """Write a clock offset to the microsecond, with its sign."""
    if abs(offset_ns) >= 10**9:
        return f"{offset_ns / 1e9:+,.6f} s"
    if abs(offset_ns) >= 10**6:
        return f"{offset_ns / 1e6:+.3f} ms"
    return f"{round(offset_ns / 1e3):+d} µs"


def format_microseconds(time_ns: int) -> str:
    """Format nanoseconds as exact microseconds, the unit of Chrome's trace format."""
    whole, fraction = divmod(abs(time_ns), 1000)
    sign = "-" if time_ns < 0 else ""
    return f"{sign}{whole}.{fraction:03}" if fraction else f"{sign}{whole}"
