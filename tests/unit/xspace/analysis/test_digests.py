"""A history's digest: what it keeps, how it travels, and what a report on thousands says."""

from functools import cache

import msgspec
import pytest
from msgspec.structs import replace

from benchmarks.recorded_histories import RecordedHistories
from tests.support.histories import Rank, S, in_collective, own
from xbaton_protos.counters_pb2 import HostHistory
from xbaton_protos.history_pb2 import History
from xbaton_xspace._analysis.history.diagnosis import NamedHistory, diagnose
from xbaton_xspace._analysis.reduce.history.digest import Digest, digest_of


@cache
def recorded():
    """The first history of a large job that hangs, which also holds its host's counters."""
    history = RecordedHistories(10_000, "everyone_present", step_s=2).histories_of(0)[0]
    return history, digest_of(history, 10_000)


def test_a_digest_is_a_fraction_of_its_history():
    history, digest = recorded()
    assert len(msgspec.msgpack.encode(digest)) < history.ByteSize() / 3


def test_a_digest_arrives_as_it_was_sent():
    _, digest = recorded()
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(digest), type=Digest) == digest


@pytest.mark.parametrize(
    ("part", "field", "value", "cause"),
    [
        ("process", "scenes", [], "has no stack"),
        ("process", "scenes", [b"\xff"], "looks cannot be read"),
        ("process", "look", [0, b"\x91"], "truncated"),
        ("process", "packed_ending", b"\xff", "ending cannot be read"),
        ("process", "usual_places", ["step\ttrain.py\t1\n", [], 0], "do not fit together"),
        ("host", "packed_bounds", bytes(8), "counters do not fit"),
        ("host", "packed_bounds", b"", "counters do not fit"),
    ],
)
def test_a_digest_whose_parts_do_not_fit_is_refused_as_it_arrives(part, field, value, cause):
    _, digest = recorded()
    sent = msgspec.msgpack.decode(msgspec.msgpack.encode(digest))
    names = getattr(digest, part).__struct_fields__
    sent[Digest.__struct_fields__.index(part)][names.index(field)] = value
    with pytest.raises(ValueError, match=cause):
        msgspec.msgpack.decode(msgspec.msgpack.encode(sent), type=Digest)


def report_on_job(size):
    """Every eighth rank is late. No host can read its counters, or sees its ranks' GPUs."""
    counters, digests = HostHistory(warnings=["the driver is too old"]), []
    for stack in own("open_shard"), in_collective():
        rank = Rank(0, size).hang(stack)
        rank.process.gpus.append("GPU-a")
        history = History(taken_at_ns=rank.now_ns + S, process=rank.process, host=counters)
        digests.append(digest_of(history, size))
    histories = []
    for rank in range(size):
        digest = digests[bool(rank % 8)]
        digest = replace(digest, process=replace(digest.process, rank=rank))
        histories.append(NamedHistory(f"r{rank}", f"h{rank // 8}", 0, digest))
    return diagnose(histories)


def test_a_large_job_counts_the_ranks_that_it_does_not_list():
    assert report_on_job(1200).stacks[1].text == (
        "1,050 ranks (1-7, 9-15, 17-23, 25-31, 33-39, 41-47, 49-55, 57-63, ...) wait in "
        "all_reduce, called from step, train.py:41"
    )


def test_the_hosts_of_a_large_job_share_their_notes():
    warning, unseen = report_on_job(1200).notes
    assert warning == "On h0, h1, h2 and 147 others, the driver is too old."
    assert "h2 and 147 others cannot see the GPUs of r0, r1, r2 and 1,197 others" in unseen


def test_each_host_of_a_smaller_job_has_its_own_notes():
    assert len(report_on_job(24).notes) == 6
