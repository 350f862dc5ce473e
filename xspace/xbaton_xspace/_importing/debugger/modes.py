"""Decoding what each of the debugger's modes records of a tensor."""

import struct
from collections.abc import Sequence

from xbaton_protos import debug_event_pb2 as modes
from xbaton_protos.tensor_pb2 import DT_DOUBLE, DT_FLOAT, TensorProto
from xbaton_xspace._format.stats import StatValue
from xbaton_xspace._importing.tensors import InfNanCounts, describe, dtype_name, format_list

IS_BAD = "inf_or_nan"
TENSOR_ID = "tensor_id"

_HEALTH = InfNanCounts._fields
_MAX_DIMENSIONS = 6
_LAYOUTS: dict[int, tuple[str, ...]] = {
    modes.CURT_HEALTH: (TENSOR_ID, IS_BAD),
    modes.CONCISE_HEALTH: (TENSOR_ID, "elements", *_HEALTH),
    modes.FULL_HEALTH: (
        *(TENSOR_ID, "device_id", "dtype", "rank", "elements"),
        *(*_HEALTH, "negative", "zero", "positive"),
    ),
    modes.SHAPE: (TENSOR_ID, "dtype", "rank", "elements"),
}
_NAMES = {number: name for name, number in modes.TensorDebugMode.items()}


def mode_name(mode: int) -> str:
    return _NAMES.get(mode) or f"mode {mode}"


def decode(mode: int, tensor: TensorProto) -> dict[str, StatValue] | None:
    """Return a tensor's stats, with `IS_BAD` if the mode checks that, or None if it is invalid."""
    if mode == modes.NO_TENSOR or not tensor.dtype:  # An empty tensor is an unwatched output.
        return {}
    try:
        stats = describe(tensor) if mode == modes.FULL_TENSOR else _summary(mode, tensor)
    except (ValueError, OverflowError, struct.error):
        return None
    if "nan" in stats:
        stats[IS_BAD] = any(stats[name] for name in _HEALTH)
    return stats


def _summary(mode: int, tensor: TensorProto) -> dict[str, StatValue]:
    numbers = [int(number) for number in _numbers(tensor)]
    names = _LAYOUTS.get(mode, ())
    if not names or len(numbers) != len(names) + _MAX_DIMENSIONS * (mode == modes.SHAPE):
        raise ValueError
    values = dict(zip(names, numbers, strict=False))
    values.pop("device_id", None)  # TensorFlow never sets this field.
    if values[TENSOR_ID] < 0:
        del values[TENSOR_ID]
    stats: dict[str, StatValue] = {**values}
    if "dtype" in values:
        stats["dtype"] = dtype_name(values["dtype"] % 2**31)
    if mode == modes.SHAPE:
        # If the dimensions do not all fit, TensorFlow keeps the last ones.
        cut = ["..."] * (values["rank"] > _MAX_DIMENSIONS)
        stats["shape"] = format_list([*cut, *numbers[len(names) :][: values["rank"]]])
    return stats


def _numbers(tensor: TensorProto) -> Sequence[float]:
    content = tensor.tensor_content
    if tensor.dtype == DT_DOUBLE:
        return struct.unpack(f"<{len(content) // 8}d", content) or tensor.double_val
    if tensor.dtype == DT_FLOAT:
        return struct.unpack(f"<{len(content) // 4}f", content) or tensor.float_val
    raise ValueError
