"""The errors that reading and merging traces can raise."""

from collections.abc import Iterator
from contextlib import contextmanager


class TraceError(Exception):
    """A trace cannot be used. The message gives the cause, and the caller adds the trace's name."""


class FramingError(TraceError):
    """The bytes are not valid protobuf framing for an XSpace."""


class CutOffError(FramingError):
    """A field runs past the end of the data."""


class MergeError(Exception):
    """A merge was refused, and nothing was written. The message names each file and its fault."""


@contextmanager
def refusing_unreadable() -> Iterator[None]:
    """Turn an OSError from reading a trace into a TraceError."""
    try:
        yield
    except OSError as error:
        raise TraceError(f"it cannot be read ({error.strerror})") from None
