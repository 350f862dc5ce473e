"""Checking the Python API's arguments. Each refusal is an Error that names the argument."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral
from pathlib import Path

from pydantic import BaseModel

from xbaton._library.errors import Error
from xbaton._model.manifest import FetchMode
from xbaton_core.rpc.tokens import read_token
from xbaton_core.status import SetupError
from xbaton_core.units import parse_duration_ms, parse_size_bytes

FilePath = str | os.PathLike[str]
Duration = str | timedelta

STEPS_FROM_FIRST = 5
"""How many steps are recorded if only the first is given."""
MAX_SINCE_MS = 86_400_000
_MAX_SHOWN_CHARS = 60


@dataclass(frozen=True, slots=True, repr=False)
class Credentials:
    token: str | None
    certificate: Path | None
    key: Path | None
    ca: Path | None
    server_name: str | None


def credentials_of(
    token: str | None,
    certificate: FilePath | None,
    key: FilePath | None,
    ca: FilePath | None,
    server_name: str | None,
) -> Credentials:
    if token is not None and not (isinstance(token, str) and re.fullmatch(r"\s*[!-~]+\s*", token)):
        raise Error("token: must be one word of printable ASCII")
    if not isinstance(server_name, str | None):
        raise _refusal("tls_server_name", "a host's name", server_name)
    try:
        token = token.strip() if token else read_token(None)
    except SetupError as error:
        raise Error(str(error)) from None
    files = {"tls_cert": certificate, "tls_key": key, "tls_ca": ca}
    certificate, key, ca = (path_of(name, it) if it else None for name, it in files.items())
    return Credentials(token, certificate, key, ca, server_name)


def addresses_of(value: str | Iterable[str] | None) -> tuple[str, ...]:
    if value is None:
        return ()
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    if not (addresses := tuple(value) if is_list else (value,)):
        # A filter that matched nothing must not turn into a capture of this machine.
        raise Error("addresses: the list is empty; leave it out to use this machine's agent")
    for each in addresses:
        if not (isinstance(each, str) and each.strip()):
            raise _refusal("addresses", 'text such as "w0:8471"', each)
    return tuple(map(str, addresses))


def text_of_path(name: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not (isinstance(text, str) and text and "\0" not in text):
        raise _refusal(name, "a path", value)
    return str(text)


def path_of(name: str, value: object) -> Path:
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", text := text_of_path(name, value)):
        raise Error(f"{name}: {text} is a URL; give a path on this machine")
    return Path(os.path.expanduser(text))  # noqa: PTH111  Path.expanduser can raise.


def milliseconds_of(name: str, value: object) -> int:
    """Refuse a bare number other than 0, since 2 could mean 2 s or 2 ms."""
    if isinstance(value, timedelta) and value >= timedelta(0):
        return -(-value // timedelta(milliseconds=1))  # Round up: 0 has a meaning of its own.
    if isinstance(value, str) or (type(value) is int and value == 0):
        return _parsed(name, parse_duration_ms, str(value))
    raise _refusal(name, 'a time with its unit, such as "2s", or a timedelta', value)


def bytes_of(name: str, value: object) -> int:
    if isinstance(value, str):
        return _parsed(name, parse_size_bytes, value)
    return count_of(name, value, range(2**63))


def count_of(name: str, value: object, allowed: range) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) not in allowed:
        raise _refusal(name, f"a whole number from {allowed[0]} to {allowed[-1]:,}", value)
    return int(value)


def fraction_of(name: str, value: object) -> float:
    """Read a percentage. Refuse a bare number, since 0.5 could mean 0.5% or 50%."""
    if not (isinstance(value, str) and re.fullmatch(r" *[0-9]+(\.[0-9]+)? ?% *", value)):
        raise _refusal(name, 'a percentage, such as "5%"', value)
    return float(value.strip(" %")) / 100


def fetch_mode_of(value: object) -> FetchMode:
    try:
        return FetchMode(str(value))
    except ValueError:
        raise _refusal("fetch", '"all", "suspects" or "none"', value) from None


def labels_of(value: Mapping[str, object] | None) -> dict[str, str]:
    if not isinstance(value, Mapping | None):
        raise _refusal("labels", "a dictionary", value)
    return {str(name): str(text) for name, text in (value or {}).items()}


def options_of(value: object) -> tuple[Path | None, dict[str, object]]:
    """Return the options' file, or else their fields."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", exclude_unset=True)
    if isinstance(value, Mapping | None):
        rest = dict(value or {})
        # It goes first, since fields are applied in order and some of the rest belong in it.
        inner = rest.pop(
            "profiler_options" if "profiler_options" in rest else "profilerOptions", {}
        )
        return None, {"profiler_options": inner, **rest}
    if isinstance(value, str | os.PathLike):
        return path_of("options", value), {}
    raise _refusal("options", "a path, a dictionary or ProfileOptions", value)


def _parsed(name: str, parse: Callable[[str], int], text: str) -> int:
    try:
        return parse(text)
    except ValueError as error:
        raise Error(f"{name}: {error}") from None


def _refusal(name: str, wanted: str, value: object) -> Error:
    return Error(f"{name}: must be {wanted}, not {repr(value)[:_MAX_SHOWN_CHARS]}")
