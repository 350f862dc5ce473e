"""What can go wrong with a trace."""


class TraceError(Exception):
    """A trace cannot be used. The message gives the cause; the caller adds whose trace it is."""


class FramingError(TraceError):
    """The bytes are not the protobuf messages that they should be."""


class CutOffError(FramingError):
    """A field runs past the end of the data."""


class MergeError(Exception):
    """A merge was refused, and nothing was written. The message names each file and its fault."""
