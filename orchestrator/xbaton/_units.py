"""Durations and sizes as people write them."""

import re
from decimal import Decimal

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_DURATION_TERM = re.compile(rf"{_NUMBER}\s*(ms|sec|min|s|m|h|d)\s*")
_MS_IN = {
    "ms": 1,
    "s": 1000,
    "sec": 1000,
    "m": 60_000,
    "min": 60_000,
    "h": 3_600_000,
    "d": 86_400_000,
}
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i?))?b?")


def parse_duration_ms(text: str) -> int:
    """Read `500ms`, `2s` or `1m30s`, or raise ValueError. Only 0 needs no unit."""
    cleaned = text.strip().lower()
    if cleaned == "0":
        return 0
    if not cleaned or _DURATION_TERM.sub("", cleaned):
        raise ValueError(f"{text!r} is not a duration; write it like 500ms, 2s or 1m")
    total_ms = sum(Decimal(n) * _MS_IN[unit] for n, unit in _DURATION_TERM.findall(cleaned))
    if total_ms != int(total_ms):
        raise ValueError(f"{text!r} is not a whole number of milliseconds")
    return int(total_ms)


def parse_size_bytes(text: str) -> int:
    """Read `500MB` or `2GiB`, or raise ValueError."""
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        raise ValueError(f"{text!r} is not a size; write it like 500MB or 2GiB")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)
