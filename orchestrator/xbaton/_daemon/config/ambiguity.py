"""Retention values that are valid, but may mean far less than their author thinks.

Read as six minutes or as fifty bytes, `6M` and `50` would delete every trace. So these checks look
at a value as it was typed, which the validated configuration no longer shows.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from xbaton._daemon.config.requests import Fault
from xbaton._daemon.config.schema import Retention
from xbaton._model.options.fields import with_field_names

# A number this large needs no unit: nobody would mean a million megabytes by it.
_MIN_BARE_BYTES = 10**6
_DOT_BEFORE_THREE_DIGITS = re.compile(r"(?<![0-9])([1-9][0-9]{0,2})\.([0-9]{3})(?![0-9])")
_CAPITAL_M = re.compile(r"([0-9.]+)\s*M(?![A-Za-z])")
_HOURS_OR_SECONDS = re.compile(r"[0-9]\s*[hs]", re.IGNORECASE)


def ambiguous_retention(document: Mapping[Any, Any], rules: Retention) -> Iterator[Fault]:
    """Yield a fault for each ambiguous value. `rules` is the document's validated `retention`."""
    section = with_field_names(document, ["retention"]).get("retention", {})
    for name, value in with_field_names(section, Retention.model_fields).items():
        typed = str(value).strip()
        if readings := _clear_spellings(name, typed, getattr(rules, name)):
            yield ("retention", name), f"{typed} is ambiguous; write {readings}"


def _clear_spellings(name: str, typed: str, value: int) -> str | None:
    """Return an unambiguous spelling for each possible meaning, or None if there is only one."""
    if match := _DOT_BEFORE_THREE_DIGITS.search(typed):
        whole, fraction = match.groups()
        large, small = whole + fraction, f"{whole}.{fraction}0" if int(fraction) else whole
        return f"{typed.replace(match[0], large)} or {typed.replace(match[0], small)}"
    if name == "max_age" and (match := _CAPITAL_M.search(typed)):
        if _HOURS_OR_SECONDS.search(typed):  # As in 1H30M.
            return None
        return f"{match[1]}m for minutes, or {float(match[1]) * 30:g}d for months"
    if name.endswith("_bytes") and typed[-1].isdigit() and value < _MIN_BARE_BYTES:
        return f"it with a unit, such as {typed}GB, or {typed}B for bytes"
    return None
