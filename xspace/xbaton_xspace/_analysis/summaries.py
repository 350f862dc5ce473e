"""Encoding a source's profile as a summary, which an agent sends in place of its trace.

A summary is its version in two bytes, and then one zstd frame of MessagePack. The dataclasses are
the schema, so any change to them needs a new SUMMARY_VERSION. Summaries are not kept: where
versions differ, the coordinator reads the trace instead.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, get_type_hints

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from xbaton_core.summary_version import SUMMARY_VERSION
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._errors import TraceError

MAX_UNPACKED_BYTES = 256 << 20

_VERSION_BYTES = 2


def encode_summary(source: SourceProfile) -> bytes:
    """Raise TraceError if no summary can hold the profile."""
    try:
        content = _ENCODER.encode(source)
    except (OverflowError, UnicodeEncodeError) as error:
        raise TraceError(f"a name or a number in it fits in no summary ({error})") from None
    _refuse_too_large(len(content))
    packed = zstandard.ZstdCompressor(write_checksum=True).compress(content)
    return SUMMARY_VERSION.to_bytes(_VERSION_BYTES) + packed


def decode_summary(data: bytes) -> SourceProfile:
    """Raise TraceError unless `data` is a whole and consistent summary of this version."""
    version, packed = int.from_bytes(data[:_VERSION_BYTES]), data[_VERSION_BYTES:]
    if packed and version != SUMMARY_VERSION:
        raise TraceError(f"its summary has version {version}, and we read {SUMMARY_VERSION}")
    try:
        frame = zstandard.get_frame_parameters(packed)
        _refuse_too_large(frame.content_size)
        if not frame.has_checksum:
            raise TraceError("its summary is damaged (it has no checksum)")
        content = zstandard.ZstdDecompressor().decompress(packed, allow_extra_data=False)
        source = _decode_source(content)
    except (zstandard.ZstdError, ValueError, RecursionError) as error:
        raise TraceError(f"its summary is damaged ({error})") from None
    if fault := next(_inconsistencies(source.profile), None):
        raise TraceError(f"its summary is inconsistent ({fault})")
    return source


def _decode_source(content: bytes) -> SourceProfile:
    parts = msgspec.structs.asdict(_SOURCE_DECODER.decode(content))
    raw = parts.pop("profile")
    profile = _shared_profile(bytes(raw)) if parts["history"] else _PROFILE_DECODER.decode(raw)
    return SourceProfile(**parts, profile=profile)


@lru_cache(1)
def _shared_profile(content: bytes) -> Profile:
    """All histories have the same empty profile, and 10,000 copies of it would take 70 MB."""
    return _PROFILE_DECODER.decode(content)


def _refuse_too_large(size_bytes: int) -> None:
    if size_bytes > MAX_UNPACKED_BYTES:
        raise TraceError(f"its summary unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")


def _inconsistencies(profile: Profile) -> Iterator[str]:
    steps, calls = profile.steps, profile.calls
    per_step = steps.starts_ns, steps.ends_ns, profile.compute_ns, profile.wait_ns
    if any(each.shape != (steps.labels.size,) for each in per_step):
        yield "its arrays differ in their number of steps"
    if calls.waited_ns.shape != (2, calls.blocks.size):
        yield "its arrays differ in their number of calls"


def _encode_array(value: NDArray[Any] | np.generic) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return value.shape, value.dtype.str, value.tobytes()


def _decode_array(_: type, encoded: tuple[list[int], str, bytes]) -> NDArray[Any]:
    shape, name, content = encoded
    return np.frombuffer(content, name).reshape(shape)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
_PROFILE_DECODER = msgspec.msgpack.Decoder(Profile, dec_hook=_decode_array)
_SOURCE_FIELDS = get_type_hints(SourceProfile) | {"profile": msgspec.Raw}
_SOURCE_DECODER = msgspec.msgpack.Decoder(
    msgspec.defstruct("Source", _SOURCE_FIELDS.items()), dec_hook=_decode_array
)
