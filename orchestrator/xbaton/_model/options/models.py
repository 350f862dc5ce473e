"""TensorFlow's profiler options as validated models."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from xbaton._model.options.fields import (
    Addresses,
    AdvancedValue,
    Device,
    DeviceType,
    HostLevel,
    Milliseconds,
    Text,
    Uint32,
    Uint64,
    normalise_key,
    with_field_names,
)
from xbaton._model.options.scalars import parsed
from xbaton_protos import profiler_pb2 as pb

_GATHERING_MS = 10 * 60_000
_PROTO_ZEROS = {
    "host_tracer_level": 0,
    "device_tracer_level": 0,
    "enable_hlo_proto": False,
    "duration_ms": 0,
}
_VALUE_FIELDS = {bool: "bool_value", int: "int64_value", str: "string_value"}

_Options = TypeVar("_Options", bound="Model")


class Model(BaseModel):
    """Frozen, strict about unknown keys, and lenient about how known ones are spelt."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    never_blank: ClassVar[tuple[str, ...]] = ()
    """Fields that restrict something. Any other blank field counts as absent."""

    _unknown_fields: bytes = b""
    """Serialised fields from a newer TensorFlow's message, which are passed on unchanged."""

    @model_validator(mode="before")
    @classmethod
    def _from_mapping(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        for key in (key for key, value in data.items() if value in (None, "", [])):
            if normalise_key(key) in map(normalise_key, cls.never_blank):
                raise ValueError(f"`{key}` is empty; fill it in, or remove it to do without")
        named = with_field_names(data, cls.model_fields)
        return {**cls._implied_defaults(named), **named}

    @classmethod
    def _implied_defaults(cls, data: Mapping[str, Any]) -> Mapping[str, object]:  # noqa: ARG003
        """Return the defaults that depend on the rest of the input."""
        return {}

    def _fill(self, message: Message) -> None:
        """Copy the fields into a message. Zeros are left out, as TensorFlow does."""
        message.MergeFromString(self._unknown_fields)
        for name, value in self:
            if isinstance(value, Model):
                if value != type(value)() or isinstance(value, ProfileOptions):
                    value._fill(getattr(message, name))  # noqa: SLF001
            elif isinstance(value, dict):
                for key, item in value.items():
                    setattr(getattr(message, name)[key], _VALUE_FIELDS[type(item)], item)
            elif value and value is not DeviceType.UNSPECIFIED:
                message.MergeFrom(type(message)(**{name: value}))


class TraceOptions(Model):
    host_traceme_filter_mask: Uint64 = 0


class ProfileOptions(Model):
    """What to trace, and for how long.

    With `version` absent or 0, a field left out takes its default. With 1 or more the input is a
    complete proto, and a field left out is zero. The model itself is complete, so its version is
    always at least 1.
    """

    include_dataset_ops: bool = False
    host_tracer_level: HostLevel = 2
    device_tracer_level: Uint32 = 1
    python_tracer_level: Uint32 = 0
    version: Uint32 = 1
    device_type: Device = DeviceType.UNSPECIFIED
    enable_hlo_proto: bool = True
    start_timestamp_ns: Uint64 = 0
    duration_ms: Milliseconds = 2000
    repository_path: Text = ""
    trace_options: TraceOptions = Field(default_factory=TraceOptions)
    advanced_configuration: dict[Text, AdvancedValue] = Field(default_factory=dict)
    raise_error_on_start_failure: bool = False
    session_id: Text = ""
    override_hostname: Text = ""
    enable_multipass: bool = False

    @classmethod
    def from_proto(cls, message: Message) -> Self:
        """Read a ProfileOptions message, TensorFlow's or any that is wire-compatible."""
        ours = pb.ProfileOptions.FromString(message.SerializeToString())
        options = cls.model_validate({"duration_ms": 0, **_present_fields(ours)})
        return with_unknown_fields(options, ours)

    def to_proto(self) -> pb.ProfileOptions:
        self._fill(message := pb.ProfileOptions())
        return message

    @classmethod
    def _implied_defaults(cls, data: Mapping[str, Any]) -> Mapping[str, object]:
        return _PROTO_ZEROS if _is_complete_proto(data) else {}

    @field_validator("version")
    @classmethod
    def _at_least_one(cls, version: int) -> int:
        return max(1, version)


def _default_limit_ms(valid: dict[str, Any]) -> int:
    duration_ms: int = valid.get("profiler_options", ProfileOptions()).duration_ms
    return duration_ms + _GATHERING_MS if 0 < duration_ms < 2**64 - _GATHERING_MS else 0


class RemoteProfilerSessionManagerOptions(Model):
    """Which hosts to capture, with what options, and how long the whole session may take."""

    profiler_options: ProfileOptions = Field(default_factory=ProfileOptions)
    service_addresses: Addresses = Field(default=(), validate_default=True)
    session_creation_timestamp_ns: Uint64 = 0
    max_session_duration_ms: Milliseconds = Field(default_factory=_default_limit_ms)
    delay_ms: Milliseconds = 0

    @classmethod
    def from_proto(cls, message: Message) -> Self:
        """Read the wire message, TensorFlow's or any that is wire-compatible."""
        ours = pb.RemoteProfilerSessionManagerOptions.FromString(message.SerializeToString())
        return with_unknown_fields(cls.model_validate(mapping_of_proto(ours)), ours)

    def to_proto(self) -> pb.RemoteProfilerSessionManagerOptions:
        self._fill(message := pb.RemoteProfilerSessionManagerOptions())
        return message

    @classmethod
    def _implied_defaults(cls, data: Mapping[str, Any]) -> Mapping[str, object]:
        inner = data.get("profiler_options")
        is_complete = isinstance(inner, Mapping) and _is_complete_proto(inner)
        return {"max_session_duration_ms": 0} if is_complete else {}

    @field_validator("max_session_duration_ms")
    @classmethod
    def _outlasts_the_window(cls, limit_ms: int, info: ValidationInfo) -> int:
        inner = info.data.get("profiler_options")
        if inner and 0 < limit_ms <= inner.duration_ms:
            raise ValueError(
                f"must be greater than profiler_options.duration_ms ({inner.duration_ms}), to "
                f"leave time for gathering, but it is {limit_ms}; raise it, or use 0 for no limit"
            )
        return limit_ms

    @field_validator("delay_ms")
    @classmethod
    def _excludes_a_start_time(cls, delay_ms: int, info: ValidationInfo) -> int:
        inner = info.data.get("profiler_options")
        if delay_ms and inner and inner.start_timestamp_ns:
            raise ValueError("cannot be used with profiler_options.start_timestamp_ns; keep one")
        return delay_ms


def mapping_of_proto(message: pb.RemoteProfilerSessionManagerOptions) -> dict[str, Any]:
    """Convert a message to the model's input. A duration or limit that it lacks becomes zero."""
    inner = {"duration_ms": 0, **_present_fields(message.profiler_options)}
    return {"max_session_duration_ms": 0, **_present_fields(message), "profiler_options": inner}


def with_unknown_fields(options: _Options, message: Message) -> _Options:
    """Store in `options` the fields of `message` that we do not know, for `to_proto` to restore."""
    rest = type(message).FromString(message.SerializeToString())
    for field, value in rest.ListFields():
        if isinstance(inner := getattr(options, field.name), Model):
            with_unknown_fields(inner, value)
        rest.ClearField(field.name)
    options._unknown_fields = rest.SerializeToString()  # noqa: SLF001
    return options


def _is_complete_proto(data: Mapping[str, Any]) -> bool:
    """Whether profiler options have a version above 0, so that a field left out means zero."""
    version = with_field_names(data, ["version"]).get("version", 0)
    return not re.fullmatch(r"[\s0.+-]*", str(parsed(version)))


def _present_fields(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True, use_integers_for_enums=True)
