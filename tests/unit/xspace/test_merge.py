import errno
import gzip
import os
import random
import tempfile
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import strategies as st

from tests.support.sampling import sampled
from tests.support.traces import (
    EPOCH_NS,
    add_environment,
    environment_of,
    load,
    make_trace,
    save,
    timeline,
)
from xbaton_protos.xplane_pb2 import XLine, XPlane, XSpace
from xbaton_xspace._errors import MergeError
from xbaton_xspace._format import lines
from xbaton_xspace._format.outline import extend_outline, read_outline
from xbaton_xspace._format.pieces import read_blocks
from xbaton_xspace._format.rewrite import Alignment, aligned
from xbaton_xspace._format.wire import MemoryData, Span, delimited_header
from xbaton_xspace._merge.merge import MergeInput, MergeSettings, merge
from xbaton_xspace._merge.part import PartLimits

PLANES = ["/host:CPU", "/device:GPU:0", "/device:GPU:1", "/device:CUSTOM:x", "other"]
# Stat values that look like the start of an event lead the search for a boundary astray.
DECOY = b"\x22\x05\x08\x01\x10"


def merge_spaces(folder, spaces, **settings):
    inputs = [
        MergeInput(save(s, folder / f"w{n}.xplane.pb"), f"w{n}") for n, s in enumerate(spaces)
    ]
    return merge(inputs, folder / "merged.xplane.pb", settings=MergeSettings(**settings))


def delimited(number, content):
    return delimited_header(number, len(content)) + content


def random_space(seed):
    """Built from a seed, since Hypothesis would take far longer to draw each part."""
    chance, space = random.Random(seed), XSpace()

    def number(low, high):
        return chance.choice([low, high, 0, chance.randrange(300), chance.randint(low, high)])

    def text():
        return "".join(chance.choices('a"\n\0\x10é\U0001f600', k=chance.randint(0, 5)))

    for name in chance.choices(PLANES, k=chance.randint(1, 3)):
        plane = space.planes.add(name=name, id=chance.randint(0, 2))
        plane.event_metadata[1].name = text()
        for _ in range(chance.randint(0, 3)):
            line = plane.lines.add(name=text(), display_name="shown")
            line.timestamp_ns = number(-(10**6), 10**11)
            for _ in range(chance.choice([0, 1, chance.randint(0, 12)])):
                event = line.events.add(metadata_id=chance.randint(0, 1))
                event.offset_ps = number(0, 10**13)
                value = chance.choice([chance.randbytes(chance.randint(0, 9)), DECOY * 9])
                event.stats.add(bytes_value=value)
    start_ns = EPOCH_NS + number(0, 10**13)
    add_environment(space, start_ns, start_ns + 10**9)
    return space


SPACES = st.integers(0, 2**32).map(random_space)


@sampled(
    15, 200, st.lists(SPACES, min_size=1, max_size=4), st.integers(1, 200), st.integers(500, 5000)
)
def test_every_event_keeps_its_bytes_and_its_time(originals, window_bytes, part_bytes):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "WINDOW_BYTES", window_bytes)
        patch.setattr(lines, "_SEARCH_BYTES", 30)
        merged = merge_spaces(Path(folder), originals, verify=True, limits=PartLimits(part_bytes))
        found = sum((timeline(load(part)) for part in merged.parts), Counter())
    assert found == sum((timeline(s, f" [w{n}]") for n, s in enumerate(originals)), Counter())


@sampled(10, 100, *[SPACES | st.just(XSpace(warnings=["no planes"]))] * 2)
def test_an_extended_outline_equals_that_of_the_joined_traces(first, second):
    """An agent that has restarted must send the same bytes, though it scans the whole anew."""
    head = first.SerializeToString()
    known = read_outline(MemoryData(head), allow_empty=True)
    joined = MemoryData(head + second.SerializeToString())
    for _ in range(2):
        assert extend_outline(known, joined, len(head)) == read_outline(joined, allow_empty=True)


@sampled(10, 100, SPACES, st.integers(-(10**12), 10**12), st.integers(0, 3000), st.integers(1, 500))
def test_aligning_moves_every_event_by_the_offset_and_resumes_anywhere(
    space, offset_ns, skip, size
):
    data = MemoryData(space.SerializeToString())
    alignment = Alignment(offset_ns, 1234, EPOCH_NS)
    whole = b"".join(read_blocks(data, aligned(read_outline(data), alignment)))
    rest = read_blocks(data, aligned(read_outline(data), alignment), skip=skip, block_bytes=size)
    assert b"".join(rest) == whole[skip:]
    moved = XSpace.FromString(whole)
    expected = {
        (*key[:3], key[3] - offset_ns * 1000, key[4]): n for key, n in timeline(space).items()
    }
    assert timeline(moved) == expected
    assert environment_of(moved)["profile_start_time"] == EPOCH_NS


@sampled(25, 600, SPACES, st.data(), st.booleans())
def test_any_damage_gives_our_own_error_or_a_file_that_parses(space, data, verify):
    content = bytearray(space.SerializeToString(deterministic=True))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(content)))
        content[at : at + data.draw(st.sampled_from([0, 1, 4, 9999]))] = data.draw(
            st.binary(max_size=4)
        )
    with tempfile.TemporaryDirectory() as name:
        path, output = Path(name, "w0.xplane.pb"), Path(name, "merged.xplane.pb")
        path.write_bytes(content)
        try:
            merge([MergeInput(path, "w0")], output, settings=MergeSettings(verify=verify))
            refusal = None
        except MergeError as error:
            refusal = str(error)
        if refusal:
            assert refusal.startswith(f"{path}: it")
            assert list(Path(name).iterdir()) == [path]
        elif verify:
            assert load(output).planes
        else:
            assert read_outline(MemoryData(output.read_bytes())).environment.merged_part == 1


def test_a_cut_anywhere_inside_a_plane_is_found(tmp_path):
    space = make_trace()
    content, first_plane = space.SerializeToString(), XSpace(planes=space.planes[:1]).ByteSize()
    path = tmp_path / "w0.xplane.pb"
    for length in range(1, first_plane):
        path.write_bytes(content[:length])
        with pytest.raises(MergeError, match="it is cut off"):
            merge([MergeInput(path, "w0")], tmp_path / "merged.xplane.pb")


def test_an_event_with_a_wrong_length_is_found_deep_inside_a_line(tmp_path):
    space = make_trace(events=60_000)
    content = bytearray(space.SerializeToString())
    event = space.planes[0].lines[0].events[41_234].SerializeToString()
    content[content.index(event) - 1] -= 1
    (tmp_path / "w0.xplane.pb").write_bytes(content)
    with pytest.raises(MergeError, match=r"w0\.xplane\.pb: it is damaged: .* byte [\d,]+"):
        merge([MergeInput(tmp_path / "w0.xplane.pb", "w0")], tmp_path / "merged.xplane.pb")


def test_damage_inside_an_event_is_found_only_by_verify(tmp_path):
    line = XLine(name="thread").SerializeToString() + delimited(4, b"\x08\x01\x22\x7f")
    (tmp_path / "w0.xplane.pb").write_bytes(delimited(1, delimited(3, line)))
    inputs, output = [MergeInput(tmp_path / "w0.xplane.pb", "w0")], tmp_path / "merged.xplane.pb"
    with pytest.raises(MergeError, match=r"the XLine near byte \d+ does not parse"):
        merge(inputs, output, settings=MergeSettings(verify=True))
    assert list(merge(inputs, output).parts) == [output]


def test_a_timestamp_after_the_events_counts(tmp_path):
    space = make_trace()
    plane = XPlane(name="/host:CPU", event_metadata=space.planes[0].event_metadata)
    line = space.planes[0].lines[0].SerializeToString() + XLine(timestamp_ns=77).SerializeToString()
    odd = delimited(1, delimited(3, line) + plane.SerializeToString())
    odd += XSpace(planes=space.planes[1:]).SerializeToString()
    (tmp_path / "odd.pb").write_bytes(odd)
    early = MergeInput(save(make_trace(EPOCH_NS - 5000), tmp_path / "early.pb"), "early")
    merge([MergeInput(tmp_path / "odd.pb", "odd"), early], tmp_path / "merged.xplane.pb")
    assert load(tmp_path / "merged.xplane.pb").planes[0].lines[0].timestamp_ns == 5077


def test_old_files_are_placed_by_their_unix_times_or_flagged(tmp_path):
    unix, no_origin = make_trace(None), make_trace(None)
    unix.planes[0].lines[0].timestamp_ns = EPOCH_NS + 7000
    merge_spaces(tmp_path, [make_trace(), unix, no_origin])
    merged = load(tmp_path / "merged.xplane.pb")
    assert [plane.lines[0].timestamp_ns for plane in merged.planes[:3]] == [1000, 7000, 1000]
    assert [text[:24] for text in merged.warnings] == [
        "w0: its clock is unmeasu",
        "w1: its clock is unmeasu",
        "w2: it records no start ",
    ]


def test_files_from_different_times_are_flagged_and_far_ones_refused(tmp_path):
    merged = merge_spaces(tmp_path, [make_trace(), make_trace(EPOCH_NS + 61 * 10**9)])
    assert any(text.startswith("w1: it starts 60 s after") for text in merged.messages.warnings)
    with pytest.raises(MergeError, match=r"w2\.xplane\.pb: it starts 365 days from the others"):
        merge_spaces(
            tmp_path, [make_trace(), make_trace(), make_trace(EPOCH_NS + 365 * 86400 * 10**9)]
        )


def test_unknown_fields_survive(tmp_path):
    space = make_trace()
    for number, message in enumerate((space, space.planes[0], space.planes[0].lines[0])):
        message.MergeFromString(delimited(99, b"future %d" % number))
    merge_spaces(tmp_path, [space, make_trace()])
    merged = load(tmp_path / "merged.xplane.pb")
    assert b"future 0" in merged.SerializeToString()
    assert b"future 1" in merged.planes[0].SerializeToString()
    assert b"future 2" in merged.planes[0].lines[0].SerializeToString()


def with_programs(programs):
    space = make_trace(planes=["/device:GPU:0"])
    space.planes[0].stat_metadata[2].name = "program_id"
    plane = space.planes.add(name="/host:metadata")
    for key, (name, content) in enumerate(programs.items(), start=1):
        plane.stat_metadata[key].name = "Hlo Proto"
        plane.event_metadata[key].id, plane.event_metadata[key].name = key, name
        plane.event_metadata[key].stats.add(metadata_id=key, bytes_value=content)
    return space


def test_each_program_is_kept_once_however_a_host_numbers_and_orders_it(tmp_path):
    first = with_programs({"f(1)": b"key1 key2", "g(2)": b"g"})
    same = with_programs({"g(2)": b"g", "f(1)": b"key2 key1"})
    more = with_programs({"f(1)": b"key1 key2", "h(3)": b"h"})
    merged = merge_spaces(tmp_path, [first, same, more])
    planes = load(tmp_path / "merged.xplane.pb").planes
    assert {
        plane.name: sorted(entry.name for entry in plane.event_metadata.values())
        for plane in planes
        if "metadata" in plane.name
    } == {"/host:metadata": ["f(1)", "g(2)"], "/host:metadata [w2]": ["h(3)"]}
    assert not any("programs differ" in text for text in merged.messages.warnings)


def test_ops_are_not_linked_to_another_hosts_program_of_the_same_id(tmp_path):
    merge_spaces(
        tmp_path, [with_programs({"f(1)": b"stage 1"}), with_programs({"f(1)": b"stage 2"})]
    )
    merged = load(tmp_path / "merged.xplane.pb")
    devices = [plane for plane in merged.planes if "GPU" in plane.name]
    assert [plane.stat_metadata[2].name for plane in devices] == ["program_id", "local:program_id"]
    assert any(text.startswith("w1: its compiled programs differ") for text in merged.warnings)


def test_a_smaller_merge_removes_the_parts_of_a_larger_one_and_nothing_else(tmp_path):
    limits = PartLimits(devices=1)
    traces = [make_trace(planes=["/device:GPU:0"]) for _ in range(3)]
    assert len(merge_spaces(tmp_path, traces, limits=limits).parts) == 3
    save(make_trace(), tmp_path / "merged-4.xplane.pb")
    merge_spaces(tmp_path, traces)
    assert sorted(path.name for path in tmp_path.glob("merged*")) == [
        "merged-4.xplane.pb",
        "merged.xplane.pb",
    ]


def test_it_works_where_the_kernel_will_not_copy(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "cross-device")

    monkeypatch.setattr(os, "copy_file_range", refuse)
    space = make_trace(events=10_000)
    merge_spaces(tmp_path, [space])
    assert timeline(load(tmp_path / "merged.xplane.pb")) == timeline(space, " [w0]")


def test_a_full_disk_leaves_no_file_behind(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "copy_file_range", full)
    with pytest.raises(OSError, match="No space"):
        merge_spaces(tmp_path, [make_trace(events=10_000)])
    assert [path.name for path in tmp_path.iterdir()] == ["w0.xplane.pb"]


@pytest.mark.parametrize("pack", [bytes, lambda content: gzip.compress(content, 1)])
def test_no_line_is_ever_read_whole(tmp_path, pack):
    events = XLine(events=make_trace(events=1000).planes[0].lines[0].events).SerializeToString()
    (tmp_path / "w0.pb").write_bytes(pack(delimited(1, delimited(3, events * 1500))))
    tracemalloc.start()
    merge([MergeInput(tmp_path / "w0.pb", "w0")], tmp_path / "merged.xplane.pb")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < (tmp_path / "merged.xplane.pb").stat().st_size / 4


@pytest.mark.parametrize("event", [{"metadata_id": 7, "offset_ps": 0}, {"offset_ps": 10**12}])
def test_events_of_every_usual_shape_are_not_walked_in_python(monkeypatch, event):
    line = XLine(
        events=[{**event, "duration_ps": 5, "stats": [{"metadata_id": 1, "uint64_value": 2}]}]
    )
    data = MemoryData(line.SerializeToString() * 100_000)
    monkeypatch.setattr(lines, "_find_boundary", None)
    assert lines.count_events(data, lines.scan_line(data, Span(0, data.size))) == 100_000
