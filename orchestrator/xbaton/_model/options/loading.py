"""Loading options from a file and from flags, and validating them before a host is contacted."""

import os
import time
import warnings
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet
from pydantic import ValidationError

from xbaton._model.destinations import destination_fault, find_typo
from xbaton._model.options.documents import DocumentError
from xbaton._model.options.fields import HOSTS_COME_LATER, DeviceType, with_field_names
from xbaton._model.options.files import read_document
from xbaton._model.options.models import (
    ProfileOptions,
    RemoteProfilerSessionManagerOptions,
    mapping_of_proto,
    with_unknown_fields,
)
from xbaton._model.options.protos import OptionsProto
from xbaton._model.options.validation_errors import FieldPath, explain
from xbaton_core.text import format_ns

_MAX_MS = 30 * 86_400_000
_PROFILER = "profiler_options"

_TRACES_NOTHING = (
    "these options trace nothing, as every tracer level that applies is 0 "
    "(where version is 1 or more, a level left out is 0)"
)


class OptionsError(ValueError):
    """Options were refused. Each line of the message names a file, a field and the cause."""


@dataclass(frozen=True, slots=True)
class LoadedOptions:
    options: RemoteProfilerSessionManagerOptions
    warnings: list[str]


def load_options(path: str | os.PathLike[str]) -> RemoteProfilerSessionManagerOptions:
    """Read a YAML, JSON, TOML, text proto or binary proto file, or raise OptionsError."""
    loaded = read_options(Path(path), {})
    for text in loaded.warnings:
        warnings.warn(f"{path}: {text}", stacklevel=2)
    return loaded.options


def read_options(
    path: Path | None, flags: Mapping[str, object], *, hosts_come_later: bool = False
) -> LoadedOptions:
    """Read the file, if any, and override it with `flags`, whose keys are field names."""
    try:
        document = read_document(path) if path else {}
        from_file = mapping_of_proto(document) if isinstance(document, OptionsProto) else document
        data = _apply_flags(from_file, flags)
    except (DocumentError, ValueError) as error:
        raise OptionsError(f"{path}: {error}") from None
    notes: list[str] = []
    context = {"warnings": notes, HOSTS_COME_LATER: hosts_come_later}
    try:
        options = RemoteProfilerSessionManagerOptions.model_validate(data, context=context)
        faults = list(start_faults(options, time.time_ns()))
        typo = find_typo(options.profiler_options.repository_path, Path())
        if typo and "repository_path" not in flags:
            if typo.may_be_in_use:
                notes.append(f"{_PROFILER}.repository_path: {typo.cause}")
            else:
                faults.append(((_PROFILER, "repository_path"), typo.cause))
    except ValidationError as error:
        faults = list(explain(error, RemoteProfilerSessionManagerOptions))
    if faults:
        raise OptionsError("\n".join(_format_fault(path, flags, *fault) for fault in faults))
    if isinstance(document, OptionsProto):
        with_unknown_fields(options, document)
        notes += _unknown_field_warnings(document)
    return LoadedOptions(options, notes + option_warnings(options.profiler_options))


def _apply_flags(document: Mapping[Any, Any], flags: Mapping[str, object]) -> dict[str, Any]:
    outer = with_field_names(document, RemoteProfilerSessionManagerOptions.model_fields)
    for name, value in flags.items():
        if name not in ProfileOptions.model_fields:
            outer[name] = value
        elif isinstance(inner := outer.get(_PROFILER, {}), Mapping):
            outer[_PROFILER] = {**with_field_names(inner, ProfileOptions.model_fields), name: value}
    return outer


def start_faults(
    options: RemoteProfilerSessionManagerOptions, now_ns: int
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each field that is valid in a stored session but not in a new one, with the cause."""
    inner = options.profiler_options
    ahead_ns = inner.start_timestamp_ns - now_ns
    if inner.start_timestamp_ns and ahead_ns <= 0:
        cause = f"is {format_ns(-ahead_ns)} in the past; give Unix nanoseconds, or use delay_ms"
        yield (_PROFILER, "start_timestamp_ns"), cause
    for path, milliseconds in (
        ((_PROFILER, "start_timestamp_ns"), ahead_ns // 10**6),
        ((_PROFILER, "duration_ms"), inner.duration_ms),
        (("delay_ms",), options.delay_ms),
    ):
        if milliseconds > _MAX_MS:
            yield path, f"reaches {format_ns(milliseconds * 10**6)} ahead; the limit is 30 days"
    if fault := destination_fault(inner.repository_path):
        yield (_PROFILER, "repository_path"), fault


def _format_fault(path: Path | None, flags: Container[str], field: FieldPath, cause: str) -> str:
    from_flag = path is None or (field and field[-1] in flags)
    origin = "command line" if from_flag else str(path)
    return ": ".join(filter(None, [origin, ".".join(field), cause]))


def _unknown_field_warnings(message: OptionsProto) -> Iterator[str]:
    for prefix, part in (("", message), (f"{_PROFILER}.", message.profiler_options)):
        unknown = UnknownFieldSet(part)
        for number in sorted({unknown[index].field_number for index in range(len(unknown))}):
            yield f"field {prefix}{number} is unknown to xbaton; it is kept as it is"


def option_warnings(options: ProfileOptions) -> list[str]:
    """Return warnings about options that are valid, but probably a mistake."""
    devices = options.device_tracer_level and options.device_type is not DeviceType.CPU
    traces = options.host_tracer_level or options.python_tracer_level or devices
    return [] if traces else [_TRACES_NOTHING]
