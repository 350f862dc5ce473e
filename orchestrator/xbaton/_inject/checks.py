"""Checks of the sidecar's settings, whether they come from flags or from the daemon's file.

Each returns its value, or raises ValueError.
"""

import re

from xbaton._inject.resources import MIN_MEMORY_BYTES


def image_name(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError(f"{text[:70]!r} is no image's name")
    return text


def secret_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", text):
        raise ValueError(f"{text[:70]!r} is no Secret's name; use lower case, digits and -")
    return text


def enough_memory(size_bytes: int) -> int:
    if size_bytes < MIN_MEMORY_BYTES:
        raise ValueError("the agent needs at least 256MiB")
    return size_bytes
