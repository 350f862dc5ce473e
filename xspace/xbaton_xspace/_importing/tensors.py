"""Describing a TensorFlow tensor, and counting its Infs and NaNs without NumPy."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from xbaton_protos.tensor_pb2 import DataType, TensorProto, TensorShapeProto
from xbaton_xspace._format.stats import StatValue

_SHOWN_VALUES = 8
_FAMILIAR_NAMES = {"float": "float32", "double": "float64", "half": "float16"}


class InfNanCounts(NamedTuple):
    negative_inf: int = 0
    positive_inf: int = 0
    nan: int = 0


@dataclass(frozen=True, slots=True)
class _Encoding:
    code: str
    """The `struct` format of one number."""
    field: str
    """The field in which a TensorProto without `tensor_content` keeps its numbers."""
    exponent_bits: int = 0
    """Nonzero for types in which an exponent of all ones means Inf or NaN, as in IEEE 754."""
    nans: bytes = b""
    """The bytes that mean NaN, for a one-byte type that has no Inf."""
    parts: int = 1


_ENCODINGS = {
    "float16": _Encoding("H", "half_val", 5),
    "bfloat16": _Encoding("H", "half_val", 8),
    "float32": _Encoding("f", "float_val", 8),
    "float64": _Encoding("d", "double_val", 11),
    "complex64": _Encoding("f", "scomplex_val", 8, parts=2),
    "complex128": _Encoding("d", "dcomplex_val", 11, parts=2),
    "float8_e5m2": _Encoding("B", "float8_val", 5),
    "float8_e4m3fn": _Encoding("B", "float8_val", nans=b"\x7f\xff"),
    "float8_e4m3fnuz": _Encoding("B", "float8_val", nans=b"\x80"),
    "float8_e4m3b11fnuz": _Encoding("B", "float8_val", nans=b"\x80"),
    "float8_e5m2fnuz": _Encoding("B", "float8_val", nans=b"\x80"),
    "bool": _Encoding("?", "bool_val"),
    "int8": _Encoding("b", "int_val"),
    "int16": _Encoding("h", "int_val"),
    "int32": _Encoding("i", "int_val"),
    "int64": _Encoding("q", "int64_val"),
    "uint8": _Encoding("B", "int_val"),
    "uint16": _Encoding("H", "int_val"),
    "uint32": _Encoding("I", "uint32_val"),
    "uint64": _Encoding("Q", "uint64_val"),
}


@cache
def dtype_name(number: int) -> str:
    """Return the name that Python programs use for a DataType, such as float32."""
    if (value := DataType.DESCRIPTOR.values_by_number.get(number)) is None:
        return f"type {number}"
    name, reference, _ = str(value.name).removeprefix("DT_").lower().partition("_ref")
    return _FAMILIAR_NAMES.get(name, name) + reference


def format_shape(shape: TensorShapeProto) -> str:
    if shape.unknown_rank:
        return "unknown"
    return format_list(f"{dim.name}={dim.size}" if dim.name else dim.size for dim in shape.dim)


def format_list(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def describe(tensor: TensorProto) -> dict[str, StatValue]:
    """Summarise a whole tensor. Raises ValueError or struct.error if its values are invalid."""
    dtype, elements = dtype_name(tensor.dtype), _count_elements(tensor.tensor_shape)
    shape = format_shape(tensor.tensor_shape)
    stats: dict[str, StatValue] = {"dtype": dtype, "shape": shape, "elements": elements}
    if (encoding := _ENCODINGS.get(dtype)) is None:
        return stats
    width = encoding.parts * struct.calcsize(f"<{encoding.code}")
    content = tensor.tensor_content or getattr(tensor, encoding.field)
    if not isinstance(content, bytes):
        content = struct.pack(f"<{len(content)}{encoding.code}", *content)
    stored, rest = divmod(len(content), width)
    if rest or stored > elements or (tensor.tensor_content and stored < elements):
        raise ValueError
    last, repeats = content[-width:] or bytes(width), elements - stored
    if encoding.exponent_bits or encoding.nans:
        in_content, in_last = _count_bad(content, encoding), _count_bad(last, encoding)
        counts = zip(InfNanCounts._fields, in_content, in_last, strict=True)
        stats |= {name: found + repeats * repeated for name, found, repeated in counts}
    if encoding.field != "float8_val":
        head = content[: _SHOWN_VALUES * width] + last * min(repeats, _SHOWN_VALUES)
        shown = _format_values(head[: _SHOWN_VALUES * width], dtype, encoding)
        stats["values"] = format_list([*shown, "..."] if elements > _SHOWN_VALUES else shown)
    return stats


def _count_elements(shape: TensorShapeProto) -> int:
    elements = 1
    for dim in shape.dim:
        if not 0 <= (elements := elements * dim.size) < 2**63:
            raise ValueError
    return elements


def _format_values(content: bytes, dtype: str, encoding: _Encoding) -> list[str]:
    code = "e" if dtype == "float16" else encoding.code
    if dtype == "bfloat16":  # The upper half of a float32.
        code = "f"
        content = b"".join(b"\0\0" + content[at : at + 2] for at in range(0, len(content), 2))
    rows = struct.iter_unpack(f"<{encoding.parts}{code}", content)
    if encoding.parts == 2:
        return [f"{complex(*row):.6g}" for row in rows]
    return [f"{value:.6g}" if encoding.exponent_bits else str(value) for (value,) in rows]


def _count_bad(content: bytes, encoding: _Encoding) -> InfNanCounts:
    """Count the Infs and NaNs in packed numbers, without a Python loop over them.

    A test of one byte of every number is a table look-up. Its answers, read as one long integer,
    combine with those for the other bytes by `&` and `|`.
    """
    if encoding.nans:
        return InfNanCounts(nan=sum(map(content.count, encoding.nans)))
    width = struct.calcsize(f"<{encoding.code}")
    sign = 1 << (8 * width - 1)
    fraction = (sign >> encoding.exponent_bits) - 1

    def where(mask: int, wanted: int) -> int:
        """Flag the numbers whose bits under `mask` are `wanted`."""
        flags = -1
        pairs = zip(mask.to_bytes(width, "little"), wanted.to_bytes(width, "little"), strict=True)
        for index, (byte_mask, byte_wanted) in enumerate(pairs):
            if byte_mask and flags:
                table = _table(byte_mask, byte_wanted)
                flags &= int.from_bytes(content[index::width].translate(table))
        return flags

    exponent = sign - 1 - fraction
    if not (special := where(exponent, exponent)):
        return InfNanCounts()
    infinite = special & where(fraction, 0)
    negative = (infinite & where(sign, sign)).bit_count()
    return InfNanCounts(negative, infinite.bit_count() - negative, (special ^ infinite).bit_count())


@cache
def _table(mask: int, wanted: int) -> bytes:
    return bytes(byte & mask == wanted for byte in range(256))
