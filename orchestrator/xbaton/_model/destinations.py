"""Checking the paths and URLs that people type, so that no folder gets a name like `s3:`."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_EXTRA_FOR_SCHEME = {"s3": "s3", "gs": "gcs"}
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|\{[^}]{1,100}\}|\([^)]{1,100}\))")
_CURLY_QUOTES = tuple("\u2018\u2019\u201a\u201c\u201d\u201e\u00ab")


class Typo(NamedTuple):
    cause: str
    may_be_in_use: bool
    """Data may already lie under the mistyped name, so warn about the path, but accept it."""


def local_path(base: Path, name: str) -> Path:
    # Path.expanduser would raise for an unknown user.
    return base / os.path.expanduser(name)  # noqa: PTH111


def scheme_of(destination: str) -> str | None:
    """Return a URL's scheme, also in the mistyped `s3:/bucket`, or None for a local path."""
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/", destination)
    return match[1] if match else None


def local_path_fault(destination: str) -> str | None:
    if "\0" in destination:
        return "a path cannot hold a NUL character"
    if scheme := scheme_of(destination):
        return f"cannot save to {scheme}:// URLs; give a local path"
    return None


def destination_fault(destination: str) -> str | None:
    """Return why a session cannot be saved to this folder or URL, or None if it can."""
    if not (scheme := scheme_of(destination)):
        return local_path_fault(destination)
    if scheme not in _EXTRA_FOR_SCHEME:
        return f"cannot save to {scheme}:// URLs; give a folder, or an s3:// or gs:// URL"
    if not re.fullmatch(r"\w+://[a-z0-9][a-z0-9._-]*(/.*)?", destination):
        return f"{destination!r} names no bucket; write it as {scheme}://bucket/prefix"
    if re.search(r"[\x00-\x20?#%\\]|/\.{0,2}/|/\.\.?$", destination.partition("://")[2]):
        return f"{destination!r} has an empty, relative or odd part in its prefix"
    if not find_spec("obstore"):
        return f"{scheme}:// needs an extra; install xbaton[{_EXTRA_FOR_SCHEME[scheme]}]"
    return None


def find_typo(path: str, base: Path) -> Typo | None:
    """Find a variable or a curly quote, which would become part of the name."""
    if match := _VARIABLE.search(path):
        is_home = match[0].strip("${}") == "HOME"
        fix = "write ~ for the home folder" if is_home else "write its value"
        cause = f"variables such as {match[0][:100]} are not expanded; {fix}"
    elif path.startswith(_CURLY_QUOTES):
        cause = f'the curly quote {path[0]} would be part of the name; use straight ones: "..."'
    else:
        return None
    exists = os.path.exists(local_path(base, path))  # noqa: PTH110  Path.exists can raise.
    return Typo(cause, may_be_in_use=exists or bool(scheme_of(path)))
