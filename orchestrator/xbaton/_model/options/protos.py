"""Reading options from a text or a binary proto."""

import re

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from xbaton._model.options.documents import DocumentError
from xbaton._model.options.models import RemoteProfilerSessionManagerOptions
from xbaton._model.options.validation_errors import explain_unknown_key
from xbaton_core.units import parse_duration_ms
from xbaton_protos import profiler_pb2 as pb

OptionsProto = pb.RemoteProfilerSessionManagerOptions

_UNKNOWN_FIELD = re.compile(r'Message type "[\w.]*\.(\w+)" has no field named "(\w+)"')
_PATH_OF_MESSAGE = {
    "ProfileOptions": ("profiler_options",),
    "TraceOptions": ("profiler_options", "trace_options"),
}
# Finds the fields for `_make_strict`. Strings and comments match first, so they are skipped.
_LOOSE_VALUE = re.compile(
    r"""  "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | \#.*
        | (?P<field>\b(?:device_type|\w+_ms)) \s*:\s*
          (?P<quote>["']?)(?P<value>[\w.]+)(?P=quote)""",
    re.VERBOSE,
)


def parse_binary_proto(content: bytes) -> OptionsProto:
    try:
        return OptionsProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise DocumentError(
            "not a binary RemoteProfilerSessionManagerOptions; it may be cut off or another message"
        ) from None


def parse_text_proto(text: str) -> OptionsProto:
    try:
        return text_format.Parse(_LOOSE_VALUE.sub(_make_strict, text), OptionsProto())
    except text_format.ParseError as error:
        line = error.GetLine()
        if match := _UNKNOWN_FIELD.search(str(error)):
            path = (*_PATH_OF_MESSAGE.get(match[1], ()), match[2])
            cause = explain_unknown_key(path, RemoteProfilerSessionManagerOptions)
            raise DocumentError(f"{'.'.join(path)} (line {line}): {cause}") from None
        cause = re.sub(r"^\d+:\d+ : (.*': )?", "", str(error))
        quoted = text.split("\n")[line - 1].strip()[:80] if line else ""
        raise DocumentError(f"not a valid text proto at line {line} ({quoted}): {cause}") from None


def _make_strict(match: re.Match[str]) -> str:
    """Rewrite `device_type: gpu` and `duration_ms: "2s"` as protobuf's text format requires."""
    field, value = match["field"], match["value"]
    if not field:
        return match[0]
    if field == "device_type":
        return f"{field}: {value.upper()}"
    try:
        return f"{field}: {int(value) if value.isdecimal() else parse_duration_ms(value)}"
    except ValueError:
        return match[0]
