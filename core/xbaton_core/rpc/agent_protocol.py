"""What both ends of the agent's protocol must agree on, beyond its messages."""

from collections.abc import Iterable, Iterator

import zstandard
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from xbaton_protos.agent_pb2 import DESCRIPTOR, Chunk

SERVICE = "xbaton.agent.Agent"
HEALTH_SERVICE = "grpc.health.v1.Health"

# Adding a field changes neither. A change that an older peer would misread raises the first.
PROTOCOL = 1
OLDEST_PROTOCOL = 1

# A refusal carries the status that the host should get in this trailing metadata.
STATUS_KEY = "xbaton-status"

CHUNK_BYTES = 1 << 20
# Twice as quick as level 1, and the job pays for the agent's CPU. Traces still shrink threefold.
_LEVEL = -7


def message_types(method_name: str) -> tuple[type[Message], type[Message]]:
    """The request and the reply of one of the agent's methods."""
    method = DESCRIPTOR.services_by_name["Agent"].methods_by_name[method_name]
    return GetMessageClass(method.input_type), GetMessageClass(method.output_type)


class DamagedChunkError(Exception):
    pass


def pack_chunks(blocks: Iterable[bytes], position: int, total_bytes: int) -> Iterator[Chunk]:
    compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
    for block in blocks:
        yield Chunk(position=position, total_bytes=total_bytes, data=compressor.compress(block))
        position += len(block)


def unpack_chunk(chunk: Chunk) -> bytes:
    data = chunk.data
    try:
        frame = zstandard.get_frame_parameters(data)
        if not (frame.has_checksum and 0 < frame.content_size <= CHUNK_BYTES):
            raise DamagedChunkError("a chunk has an impossible size, or no checksum")
        return zstandard.ZstdDecompressor().decompress(data)
    except zstandard.ZstdError:
        raise DamagedChunkError("a chunk fails its checksum") from None
