"""Encoding a source's profile as a summary, which an agent sends in place of its trace.

A summary is its version in two bytes, and then one zstd frame of MessagePack. The dataclasses are
the schema, so any change to them needs a new SUMMARY_VERSION. Summaries are not kept: where
versions differ, the coordinator reads the trace instead.

The details, which are most of a real summary, are a frame of their own inside. They stay packed
until they are read, and of a large job most never are.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from xbaton_core.summary_version import SUMMARY_VERSION
from xbaton_xspace._analysis.reduce.consistency import check_details, check_profile
from xbaton_xspace._analysis.reduce.profile import Details, HeldDetails, Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._errors import TraceError

T = TypeVar("T")

# Three million calls fit in this.
MAX_UNPACKED_BYTES = 64 << 20

_VERSION_BYTES = 2
_DTYPES = {each: np.dtype(each) for each in ("|b1", "|u1", "<u4", "<i8", "<f4", "<f8")}


def encode_summary(source: SourceProfile) -> bytes:
    """Raise TraceError if no summary can hold the profile."""
    try:
        return SUMMARY_VERSION.to_bytes(_VERSION_BYTES) + _pack(source)
    except (OverflowError, UnicodeEncodeError) as error:
        raise TraceError(f"a name or a number in it fits in no summary ({error})") from None


def decode_summary(data: bytes) -> SourceProfile:
    """Raise TraceError unless `data` is a whole and consistent summary of this version.

    The checksum covers the details too. But a sender's mistake in those shows only when they are
    read, which then raises TraceError.
    """
    version, packed = int.from_bytes(data[:_VERSION_BYTES]), data[_VERSION_BYTES:]
    if packed and version != SUMMARY_VERSION:
        raise TraceError(
            f"its summary has version {version}, and this xbaton reads {SUMMARY_VERSION}"
        )
    fields = msgspec.structs.asdict(_unpack(packed, _SOURCE_DECODER))
    raw = fields.pop("profile")
    profile = _shared_profile(bytes(raw)) if fields["history"] else _decode_profile(raw)
    return SourceProfile(**fields, profile=profile)


def _decode_profile(content: bytes | msgspec.Raw) -> Profile:
    with _refusing_damage():
        profile = _PROFILE_DECODER.decode(content)
    check_profile(profile)
    if isinstance(profile.details, _PackedDetails):
        profile.details.steps = len(profile.steps)
    _share_names(profile)
    return profile


# All histories have the same empty profile, and 10,000 copies of it would take 70 MB.
_shared_profile = lru_cache(1)(_decode_profile)


class _PackedDetails(HeldDetails):
    __slots__ = ("packed", "steps")

    def __init__(self, packed: bytes) -> None:
        self.packed, self.steps = packed, 0

    def read(self) -> Details:
        return _decode_details(self.packed, self.steps)


# A straggler's peers are read several times. Keeping all that were read would fill the memory.
@lru_cache(128)
def _decode_details(packed: bytes, steps: int) -> Details:
    try:
        check_details(details := _unpack(packed, _DETAILS_DECODER), steps)
    except TraceError as error:
        raise TraceError(f"a source cannot be compared: {error}") from None
    return details


def _pack(value: object) -> bytes:
    content = msgspec.msgpack.encode(value, enc_hook=_encode_other)
    _refuse_too_large(len(content))
    return zstandard.ZstdCompressor(write_checksum=True).compress(content)


def _unpack(packed: bytes, decoder: "msgspec.msgpack.Decoder[T]") -> T:
    with _refusing_damage():
        frame = zstandard.get_frame_parameters(packed)
        if not frame.has_checksum:
            raise TraceError("its summary is damaged (it has no checksum)")
        _refuse_too_large(frame.content_size)
        content = zstandard.ZstdDecompressor().decompress(packed, allow_extra_data=False)
        return decoder.decode(content)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (zstandard.ZstdError, msgspec.DecodeError, ValueError, RecursionError) as error:
        raise TraceError(f"its summary is damaged ({error})") from None


def _refuse_too_large(size_bytes: int) -> None:
    if size_bytes > MAX_UNPACKED_BYTES:
        raise TraceError(f"its summary may unpack to more than {MAX_UNPACKED_BYTES >> 20} MiB")


def _encode_other(value: HeldDetails | NDArray[Any] | np.generic) -> object:
    if isinstance(value, HeldDetails):
        return value.packed if isinstance(value, _PackedDetails) else _pack(value.read())
    if isinstance(value, np.generic):
        return value.item()
    return value.shape, value.dtype.str, value.tobytes()


def _decode_other(annotation: type, encoded: bytes | tuple[list[int], str, bytes]) -> object:
    """msgspec turns a TypeError or a ValueError into its own, and adds the field's name."""
    if isinstance(encoded, bytes):  # Where an array belongs, msgspec refuses this.
        return _PackedDetails(encoded)
    shape, name, content = encoded
    size_bytes = len(content)  # Before NumPy sees it: given None, that would allocate the shape.
    array: NDArray[Any] = np.ndarray(shape, _dtype(annotation, name), content)
    if array.nbytes != size_bytes:
        raise ValueError("an array's content does not fit its shape")
    return array


@cache
def _dtype(annotation: type, name: str) -> np.dtype[Any]:
    (expected,) = get_args(get_args(annotation)[1]) if get_args(annotation) else (np.void,)
    if name not in _DTYPES or not np.issubdtype(_DTYPES[name], expected):
        raise ValueError("an array has the wrong type")
    return _DTYPES[name]


_SOURCE_FIELDS = get_type_hints(SourceProfile) | {"profile": msgspec.Raw}
_SOURCE_DECODER = msgspec.msgpack.Decoder(
    msgspec.defstruct("Source", _SOURCE_FIELDS.items()), dec_hook=_decode_other
)
_PROFILE_DECODER = msgspec.msgpack.Decoder(Profile, dec_hook=_decode_other)
_DETAILS_DECODER = msgspec.msgpack.Decoder(Details, dec_hook=_decode_other)


def _share_names(profile: Profile) -> None:
    """Keep one copy of what the ranks of a job have in common."""
    profile.calls.kinds[:] = map(_shared, profile.calls.kinds)
    tables: list[dict[Any, Any]] = [profile.collectives, profile.breakdown, profile.counters]
    for table in tables:
        items = list(zip(map(_shared, table), table.values(), strict=True))
        table.clear()
        table.update(items)


_shared: Callable[[Hashable], Any] = lru_cache(4096, typed=True)(lambda value: value)
"""Returns the first of equal values."""
