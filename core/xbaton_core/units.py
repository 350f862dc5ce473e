"""Parsing durations and sizes as people write them."""

import re
from decimal import Decimal

_MAX_CHARS = 100
_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_DURATION_TERM = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")
_MS_PER_UNIT = {
    name: milliseconds
    for names, milliseconds in (
        ("ms msec msecs millisecond milliseconds", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", 86_400_000),
        ("w wk wks week weeks", 604_800_000),
    )
    for name in names.split()
}
_CALENDAR_UNIT = re.compile(r"mos?|mon|mths?|months?|y|yrs?|years?")
_SIZE = re.compile(rf"{_NUMBER}\s*([a-z]*)")
_BYTES_PER_UNIT = {
    prefix + ending: scale
    for prefixes, scale in (
        ([""], 1),
        (["k", "kilo"], 10**3),
        (["m", "mega"], 10**6),
        (["g", "giga"], 10**9),
        (["t", "tera"], 10**12),
        (["ki", "kibi"], 2**10),
        (["mi", "mebi"], 2**20),
        (["gi", "gibi"], 2**30),
        (["ti", "tebi"], 2**40),
    )
    for prefix in prefixes
    for ending in ("", "b", "byte", "bytes")
}


def parse_duration_ms(text: str) -> int:
    """Read `500ms`, `1m30s` or `14 days`, or raise ValueError. Only 0 needs no unit."""
    cleaned, quoted = text.strip().lower(), repr(text[:_MAX_CHARS])
    if cleaned == "0":
        return 0
    terms = _DURATION_TERM.findall(cleaned) if len(cleaned) <= _MAX_CHARS else []
    units = {unit for _, unit in terms}
    if any(map(_CALENDAR_UNIT.fullmatch, units)):
        raise ValueError(f"{quoted} is not a fixed length of time; write it in days, like 180d")
    if not terms or _DURATION_TERM.sub("", cleaned) or units - _MS_PER_UNIT.keys():
        raise ValueError(f"{quoted} is not a duration; write it like 500ms, 2s, 1.5h or 14d")
    total_ms = sum(Decimal(number) * _MS_PER_UNIT[unit] for number, unit in terms)
    if total_ms != int(total_ms):
        raise ValueError(f"{quoted} is not a whole number of milliseconds")
    return int(total_ms)


def parse_size_bytes(text: str) -> int:
    """Read `500MB`, `2GiB` or a bare number of bytes, or raise ValueError."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match or match[2] not in _BYTES_PER_UNIT:
        raise ValueError(f"{text[:_MAX_CHARS]!r} is not a size; write it like 500MB or 1.5GiB")
    return int(Decimal(match[1]) * _BYTES_PER_UNIT[match[2]])
