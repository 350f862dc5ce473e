"""Field types that accept what people write, and refuse what could be misread."""

import re
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from itertools import count
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo, WithJsonSchema

from xbaton._model.options.ranges import MAX_HOSTS, expand
from xbaton._model.options.scalars import Unquoted, parsed
from xbaton_core.address import Address
from xbaton_core.units import parse_duration_ms, parse_size_bytes

HOSTS_COME_LATER = "hosts_come_later"
"""A key of the validation context. If true, hosts are looked up later, so none need be listed."""


class DeviceType(StrEnum):
    """In the order of their numbers on the wire."""

    UNSPECIFIED = "UNSPECIFIED"
    CPU = "CPU"
    GPU = "GPU"
    TPU = "TPU"
    PLUGGABLE_DEVICE = "PLUGGABLE_DEVICE"


def normalise_key(key: object) -> str:
    """Return the same text for a key in snake, camel and kebab case."""
    return re.sub(r"[\s_-]", "", str(key)).lower()


def with_field_names(data: Mapping[Any, Any], names: Iterable[str]) -> dict[str, Any]:
    """Spell each key that matches one of `names` as that name, and drop it if its value is null."""
    known = {normalise_key(name): name for name in names}
    result: dict[str, Any] = {}
    for key, value in data.items():
        name = known.get(normalise_key(key))
        if name in result:
            raise ValueError(f"{name} is given twice, in two spellings; keep one")
        if name is None or value is not None:
            result[name or str(key)] = value
    return result


def describe(value: object) -> str:
    """Describe a refused value briefly, for an error message."""
    if isinstance(value, Mapping | list):
        return "a list" if isinstance(value, list) else "a mapping"
    if isinstance(value, Unquoted):
        return value[:60]
    return str(value).lower() if isinstance(value, bool) else repr(value)[:60]


def _integer(typed: object) -> int:
    value = parsed(typed)
    if isinstance(value, str) and re.fullmatch(r"[+-]?[0-9]{1,30}(\.0*)?", value.strip()):
        return int(value.strip().partition(".")[0])
    # Past 2**53 a float has already lost digits.
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    raise ValueError(f"must be a whole number, not {describe(typed)}")


def _in_range(low: int, high: int, meaning: str = "") -> Callable[[object], int]:
    def check(value: object) -> int:
        if not low <= (number := _integer(value)) <= high:
            limit = "0 or more" if number < low == 0 else f"from {low} to {high}"
            raise ValueError(f"must be {limit}{meaning}, not {number}")
        return number

    return check


_uint64 = _in_range(0, 2**64 - 1)


def _with_optional_unit(parse: Callable[[str], int]) -> BeforeValidator:
    """Return a validator that accepts a bare number, and has `parse` read a number with a unit."""

    def read(value: object) -> int:
        if isinstance(text := parsed(value), str) and not re.fullmatch(r"[\s0-9.+-]+", text):
            value = parse(text)
        return _uint64(value)

    return BeforeValidator(read)


def _device_type(value: object) -> DeviceType:
    for number, kind in enumerate(DeviceType):
        is_its_number = str(parsed(value)) in (f"{number}", f"{number}.0")
        if is_its_number or normalise_key(value) == normalise_key(kind):
            return kind
    raise ValueError(f"must be one of {', '.join(DeviceType)}, not {describe(value)}")


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"must be text, not {describe(value)}")
    if re.search(r"[\ud800-\udfff]", str(value)):  # UTF-8 cannot encode a lone surrogate.
        raise ValueError("must be valid Unicode")
    return str(value)


def _addresses(value: object, info: ValidationInfo) -> tuple[str, ...]:
    addresses: dict[str, None] = {}
    context, listed = info.context or {}, count(1)
    for entry in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(entry, str) or isinstance(entry, Unquoted):
            raise ValueError(f"must be addresses such as w0:8471, not {describe(entry)}")
        for text in expand(entry):
            if next(listed) > MAX_HOSTS:
                raise ValueError(f"lists more than {MAX_HOSTS:,} hosts")
            address = str(Address.parse(text))
            if address in addresses and "warnings" in context:
                context["warnings"].append(f"{address} is listed twice; it is captured once")
            addresses[address] = None
    if not addresses and not context.get(HOSTS_COME_LATER):
        raise ValueError("needs at least one address, such as w0:8471")
    return tuple(addresses)


def _advanced_value(typed: object) -> bool | int | str:
    """Accept a plain value, or one wrapped as in protobuf's JSON: `{"int64Value": "5"}`."""
    int64, value = _in_range(-(2**63), 2**63 - 1), parsed(typed)
    if isinstance(value, Mapping):
        match list(with_field_names(value, ("string_value", "bool_value", "int64_value")).items()):
            case [("string_value", text)]:
                return _text(text)
            case [("bool_value", flag)] if isinstance(parsed(flag), bool):
                return bool(parsed(flag))
            case [("int64_value", number)]:
                return int64(number)
    elif isinstance(value, bool):
        return value
    elif isinstance(value, int | str):
        return int64(value) if isinstance(value, int) else _text(value)
    raise ValueError(f"must be text, true, false or a whole number, not {describe(typed)}")


_HOST_LEVELS = " (0 off, 1 annotations, 2 plus expensive ops, 3 plus cheap ops)"


def _json_types(*types: str) -> WithJsonSchema:
    """Declare the JSON types that a field accepts, for editors and the OpenAPI document."""
    return WithJsonSchema({"type": list(types)}, mode="validation")


_NUMBER_OR_TEXT = _json_types("integer", "string")

Addresses = Annotated[tuple[str, ...], BeforeValidator(_addresses), _json_types("array", "string")]
Uint32 = Annotated[int, BeforeValidator(_in_range(0, 2**32 - 1)), _NUMBER_OR_TEXT]
Port = Annotated[int, BeforeValidator(_in_range(1, 2**16 - 1)), _NUMBER_OR_TEXT]
Uint64 = Annotated[int, BeforeValidator(_uint64), _NUMBER_OR_TEXT]
HostLevel = Annotated[int, BeforeValidator(_in_range(0, 3, _HOST_LEVELS)), _NUMBER_OR_TEXT]
Milliseconds = Annotated[int, _with_optional_unit(parse_duration_ms), _NUMBER_OR_TEXT]
Bytes = Annotated[int, _with_optional_unit(parse_size_bytes), _NUMBER_OR_TEXT]
Device = Annotated[DeviceType, BeforeValidator(_device_type), _NUMBER_OR_TEXT]
Text = Annotated[str, BeforeValidator(_text), _NUMBER_OR_TEXT]
AdvancedValue = Annotated[
    bool | int | str,
    BeforeValidator(_advanced_value),
    _json_types("boolean", "integer", "string", "object"),
]
