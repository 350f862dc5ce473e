"""What both ends of the agent's protocol must agree on, beyond its messages."""

import zlib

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


def message_types(method_name: str) -> tuple[type[Message], type[Message]]:
    """The request and the reply of one of the agent's methods."""
    method = DESCRIPTOR.services_by_name["Agent"].methods_by_name[method_name]
    return GetMessageClass(method.input_type), GetMessageClass(method.output_type)


class DamagedChunkError(Exception):
    pass


def pack_chunk(block: bytes, position: int, total_bytes: int) -> Chunk:
    data = zstandard.ZstdCompressor(level=1).compress(block)
    return Chunk(position=position, total_bytes=total_bytes, data=data, crc32=zlib.crc32(block))


def unpack_chunk(chunk: Chunk) -> bytes:
    data = chunk.data
    try:
        if not 0 < zstandard.frame_content_size(data) <= CHUNK_BYTES:
            raise DamagedChunkError("a chunk has an impossible size")
        block = zstandard.ZstdDecompressor().decompress(data)
    except zstandard.ZstdError:
        raise DamagedChunkError("a chunk does not decompress") from None
    if zlib.crc32(block) != chunk.crc32:
        raise DamagedChunkError("a chunk fails its checksum")
    return block
