"""The agent's protocol beyond its messages: methods, versions and the packing of chunks."""

from collections.abc import Iterable, Iterator

import zstandard

from xbaton_core.rpc.methods import ServerStream, TwoWayStream, Unary
from xbaton_core.summary_version import SUMMARY_VERSION as SUMMARY_VERSION  # noqa: PLC0414
from xbaton_protos import agent_pb2 as pb

SERVICE = "xbaton.agent.Agent"
HEALTH_SERVICE = "grpc.health.v1.Health"

# agent.proto describes each method. A test compares this list with that file.
PREPARE = Unary(SERVICE, "Prepare", pb.PrepareRequest, pb.PrepareReply)
READ_CLOCK = TwoWayStream(SERVICE, "ReadClock", pb.ClockRequest, pb.ClockReply)
ARM = Unary(SERVICE, "Arm", pb.ArmRequest, pb.CaptureReport)
DIAGNOSE = Unary(SERVICE, "Diagnose", pb.DiagnoseRequest, pb.CaptureReport)
FOLLOW = ServerStream(SERVICE, "Follow", pb.FollowRequest, pb.HostStatus)
WATCH = Unary(SERVICE, "Watch", pb.WatchRequest, pb.CaptureReport)
STOP = Unary(SERVICE, "Stop", pb.StopRequest, pb.CaptureReport)
SHORTEN = Unary(SERVICE, "Shorten", pb.ShortenRequest, pb.CaptureReport)
SUMMARISE = ServerStream(SERVICE, "Summarise", pb.SummariseRequest, pb.SummariseReply)
FETCH = ServerStream(SERVICE, "Fetch", pb.FetchRequest, pb.Chunk)
UPLOAD = ServerStream(SERVICE, "Upload", pb.UploadRequest, pb.UploadReport)
ACKNOWLEDGE = Unary(SERVICE, "Acknowledge", pb.AcknowledgeRequest, pb.AcknowledgeReply)

# Raise PROTOCOL for a change that an older peer would misread. Adding a field is not one.
PROTOCOL = 1
OLDEST_PROTOCOL = 1

# When the agent refuses a call, this trailing metadata holds the host's status for the manifest.
STATUS_KEY = "xbaton-status"

CHUNK_BYTES = 1 << 20
# Twice as quick as level 1, and the job pays for the agent's CPU. Traces still shrink threefold.
_ZSTD_LEVEL = -7


class DamagedChunkError(Exception):
    pass


def pack_chunks(blocks: Iterable[bytes], position: int, total_bytes: int) -> Iterator[pb.Chunk]:
    compressor = zstandard.ZstdCompressor(_ZSTD_LEVEL, write_checksum=True)
    for block in blocks:
        yield pb.Chunk(position=position, total_bytes=total_bytes, data=compressor.compress(block))
        position += len(block)


def unpack_chunk(chunk: pb.Chunk) -> bytes:
    data = chunk.data
    try:
        frame = zstandard.get_frame_parameters(data)
        if not (frame.has_checksum and 0 < frame.content_size <= CHUNK_BYTES):
            raise DamagedChunkError("a chunk has an impossible size, or no checksum")
        return zstandard.ZstdDecompressor().decompress(data)
    except zstandard.ZstdError:
        raise DamagedChunkError("a chunk fails its checksum") from None
