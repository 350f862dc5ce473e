"""Streaming a converter's output to the spool."""

import asyncio
from contextlib import ExitStack

import pytest

from xbaton_agent._capture.spool import Spool
from xbaton_core.status import CaptureError

MB = 10**6


@pytest.fixture
def files():
    with ExitStack() as stack:
        yield stack


def stream_of(content):
    stream = asyncio.StreamReader()
    stream.feed_data(content)
    stream.feed_eof()
    return stream


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.glob("*/*"))


async def test_a_received_part_becomes_the_trace_without_a_copy(tmp_path, files):
    spool = Spool(tmp_path, quota_bytes=3 * MB + 4)
    part = await spool.receive("s", files, stream_of(b"x" * 3 * MB))
    (hidden,) = tmp_path.glob("*/*")
    inode = hidden.stat().st_ino
    assert spool.save_trace("s", "job", [part, b"tail"]) == 3 * MB + 4
    assert spool.trace_path("s", "job").read_bytes() == b"x" * 3 * MB + b"tail"
    assert spool.trace_path("s", "job").stat().st_ino == inode


async def test_a_received_part_can_follow_another_and_leaves_no_file(tmp_path, files):
    spool = Spool(tmp_path, quota_bytes=8)
    spool.save_trace("s", "job", [b"head", await spool.receive("s", files, stream_of(b"tail"))])
    files.close()
    assert [path.read_bytes() for path in tmp_path.glob("*/*")] == [b"headtail"]


async def test_a_stream_over_the_quota_is_refused_with_its_whole_size(tmp_path, files):
    with pytest.raises(CaptureError, match=r"of 7\.0 MB does not fit the agent's spool quota"):
        await Spool(tmp_path, 3 * MB).receive("s", files, stream_of(bytes(7 * MB)))
    assert bytes_in(tmp_path) == 0


async def test_unpublished_parts_count_towards_the_quota(tmp_path, files):
    spool = Spool(tmp_path, quota_bytes=10)
    await spool.receive("s", files, stream_of(bytes(6)))
    with pytest.raises(CaptureError, match="raise --quota"):
        await spool.receive("s", files, stream_of(bytes(6)))


async def test_a_full_spool_can_still_convert_a_trace_for_fetching(tmp_path, files):
    part = await Spool(tmp_path, 1).receive("s", files, stream_of(b"kineto"), capped=False)
    assert part.read(0, part.size) == b"kineto"
