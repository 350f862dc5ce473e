"""Telling a folder from a URL, so that a URL never becomes a folder named `s3:`."""

import re
from importlib.util import find_spec

_EXTRAS = {"s3": "s3", "gs": "gcs"}


def scheme_of(destination: str) -> str | None:
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/", destination)
    return match[1] if match else None


def local_path_fault(destination: str) -> str | None:
    if "\0" in destination:
        return "a path cannot hold a NUL character"
    if scheme := scheme_of(destination):
        return f"cannot save to {scheme}:// URLs; give a local path"
    return None


def destination_fault(destination: str) -> str | None:
    """Why a session cannot be saved to this folder or URL, if it cannot."""
    if not (scheme := scheme_of(destination)):
        return local_path_fault(destination)
    if scheme not in _EXTRAS:
        return f"cannot save to {scheme}:// URLs; give a folder, or an s3:// or gs:// URL"
    if not re.fullmatch(r"\w+://[a-z0-9][a-z0-9._-]*(/.*)?", destination):
        return f"{destination!r} names no bucket; write it as {scheme}://bucket/prefix"
    if re.search(r"[\x00-\x20?#%\\]|/\.{0,2}/|/\.\.?$", destination.partition("://")[2]):
        return f"{destination!r} has an empty, relative or odd part in its prefix"
    if not find_spec("obstore"):
        return f"{scheme}:// needs an extra; install xbaton[{_EXTRAS[scheme]}]"
    return None
