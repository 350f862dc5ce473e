import math
from collections import Counter

import pytest
from hypothesis import strategies as st

from tests.support.exports import view_of
from tests.support.kineto import START_NS, mark, step, text_of
from tests.support.sampling import sampled
from tests.support.traces import EPOCH_NS, built, events_of, load, make_trace, save
from xbaton_protos.xplane_pb2 import XEvent, XLine, XStat
from xbaton_xspace._errors import TraceError
from xbaton_xspace._exporting import chrome as chrome_export
from xbaton_xspace._exporting import ordering, perfetto, planes
from xbaton_xspace._exporting.export import export
from xbaton_xspace._exporting.timeline import Timeline
from xbaton_xspace._format import lines
from xbaton_xspace._format.builder import COUNTERS_LINE, TraceBuilder
from xbaton_xspace._format.wire import delimited_header, varint_field
from xbaton_xspace._importing.chrome import reader as chrome
from xbaton_xspace._merge.merge import MergeInput, merge
from xbaton_xspace._merge.messages import Messages


@pytest.fixture(scope="module", params=[".pftrace", ".json.gz"])
def exported(request, tmp_path_factory):
    def export_space(space):
        export(Timeline([save(space, folder / "in.xplane.pb")], "w0"), output)
        return view_of(output)

    folder = tmp_path_factory.mktemp("export")
    output = folder / f"out{request.param}"
    return export_space


def merged_ranks(folder):
    """Two ranks whose pids, correlations and flow ids are all equal."""
    inputs = []
    for rank in 0, 1:
        events = [*step(1, rank), mark("C", "queue", 5, args={"items": rank + 2})]
        (folder / "rank.json").write_text(text_of(events))
        path = save(built(chrome.read(folder / "rank.json")), folder / f"{rank}.xplane.pb")
        inputs.append(MergeInput(path, f"rank [{rank}]"))
    merge(inputs, folder / "merged.xplane.pb", Messages(["w9: unreachable"]))
    return folder / "merged.xplane.pb"


def test_each_source_is_a_process_with_its_own_arrows_counters_and_messages(exported, tmp_path):
    view = exported(load(merged_ranks(tmp_path)))
    assert view.processes == ["rank [0]", "rank [1]"]
    assert view.arrows == {
        ((rank, start), (rank, end)): 1
        for rank in view.processes
        for start, end in [("cudaLaunchKernel", "gemm"), ("aten::mm", "MmBackward0")]
    }
    assert [each[:5] for each in view.slices if each.name == "gemm"] == [
        (f"rank [{n}]", "/device:GPU:1 Stream #7", "gemm", START_NS + 25_000 + n * 1000, 30_000)
        for n in (0, 1)
    ]
    assert view.points == [
        (f"rank [{n}]", "/host:CPU queue", START_NS + 5000, n + 2) for n in (0, 1)
    ]
    assert view.messages[0] == "error: w9: unreachable"
    assert view.messages[2].startswith("warning: rank [1]: its clock is unmeasured")


def test_an_export_imports_again_without_mixing_its_sources(tmp_path):
    export(Timeline([merged_ranks(tmp_path)], ""), tmp_path / "out.json")
    again = built(chrome.read(tmp_path / "out.json"))
    assert again.errors == ["w9: unreachable"]
    export(Timeline([save(again, tmp_path / "again.xplane.pb")], "all"), tmp_path / "out.pftrace")
    before, after = view_of(tmp_path / "out.json"), view_of(tmp_path / "out.pftrace")
    assert after.arrows.total() == before.arrows.total() == 4
    assert Counter(each[2:5] for each in before.slices) <= Counter(e[2:5] for e in after.slices)


@pytest.fixture
def tiny_batches(monkeypatch):
    """Cut every line after an event or two."""
    monkeypatch.setattr(lines, "WINDOW_BYTES", 16)
    monkeypatch.setattr(lines, "_SEARCH_BYTES", 8)
    monkeypatch.setattr(ordering, "BATCH_BYTES", 16)
    monkeypatch.setattr(planes, "_MAX_SHARED_IN_BATCH", 1)
    monkeypatch.setattr(chrome_export, "_PIECE_BYTES", 1)


def space_with(*events, stat_names=(), key_step=1):
    """Events are (offset_ps, duration_ps, [(name, {field: value})]), and named by their index."""
    space = make_trace(events=0)
    plane = space.planes[0]
    keys = {name: key_step * n for n, name in enumerate(stat_names, start=2)}
    for name, key in keys.items():
        plane.stat_metadata[key].name = name
    for index, (offset_ps, duration_ps, stats) in enumerate(events):
        plane.event_metadata[key := key_step * (index + 2)].name = str(index)
        plane.lines[0].events.add(
            metadata_id=key,
            offset_ps=offset_ps,
            duration_ps=duration_ps,
            stats=[XStat(metadata_id=keys.get(name, 99), **value) for name, value in stats],
        )
    return space


def nested(number, body):
    return delimited_header(number, len(body)) + body


def export_encoded(folder, *events):
    """Export events that are given as bytes, after the plane of a trace with one plain event."""
    space = space_with((0, 1000, []), stat_names=["size"])
    plane = space.planes[0].SerializeToString()
    line = XLine(name="odd").SerializeToString() + b"".join(nested(4, each) for each in events)
    (path := folder / "in.xplane.pb").write_bytes(nested(1, plane + nested(3, line)))
    export(Timeline([path], "w0"), folder / "out.pftrace")
    return [each for each in view_of(folder / "out.pftrace").slices if "odd" in each.track]


@sampled(
    10,
    100,
    st.lists(st.tuples(st.integers(0, 12_000), st.integers(0, 9000)), min_size=1, max_size=9),
)
def test_spans_keep_their_times_in_any_order_and_overlap(exported, spans_ps):
    space = make_trace(events=0)
    plane = space.planes[0]
    for key, (offset_ps, duration_ps) in enumerate(spans_ps, start=2):
        plane.event_metadata[key].name = str(key)
        plane.lines[0].events.add(metadata_id=key, offset_ps=offset_ps, duration_ps=duration_ps)
    assert {int(each.name): each[3:5] for each in exported(space).slices} == {
        key: (EPOCH_NS + 1000 + start // 1000, (start + length) // 1000 - start // 1000)
        for key, (start, length) in enumerate(spans_ps, start=2)
    }


@pytest.mark.parametrize("is_sorted", [True, False], ids=["sorted", "unsorted"])
def test_spans_that_cross_those_of_earlier_batches_keep_their_times(
    exported, tiny_batches, is_sorted
):
    spans_ns = [(0, 100), (1, 2), (3, 50), (4, 1), (5, 0), (6, 9), (53, 47), (60, 90), (100, 1)]
    spans_ns = spans_ns if is_sorted else spans_ns[::-1]
    view = exported(space_with(*((at * 1000, length * 1000, []) for at, length in spans_ns)))
    found = {int(each.name): (each.start_ns - EPOCH_NS - 1000, each[4]) for each in view.slices}
    assert found == dict(enumerate(spans_ns))


def test_the_size_of_batches_changes_nothing(exported, tmp_path, request):
    space = load(merged_ranks(tmp_path))
    for plane in space.planes:
        for kind in plane.event_metadata.values():
            kind.display_name = "short " + kind.name
    whole = exported(space)
    request.getfixturevalue("tiny_batches")
    assert exported(space) == whole


@pytest.mark.parametrize("key_step", [1, -(2**40)], ids=["small ids", "hashes as ids"])
def test_the_last_value_of_a_name_wins_over_earlier_ones_and_the_shared_one(exported, key_step):
    stats = [("a", {"int64_value": 1}), ("unknown", {}), ("local:a", {"str_value": "last"})]
    stats += [("category", {"int64_value": 7})]
    names = ["a", "b", "local:a", "category"]
    space = space_with((0, 1000, stats), stat_names=names, key_step=key_step)
    shared = space.planes[0].event_metadata[2 * key_step].stats
    shared.extend(XStat(metadata_id=n * key_step, double_value=0.5) for n in (2, 3))
    (found,) = exported(space).slices
    assert found.arguments == {"a": "last", "b": 0.5, "(unnamed)": "", "category": "7"}


def test_arrows_join_only_links_of_the_same_id_and_type(exported):
    links = [
        {"_p": 5, "_pt": 1},
        {"_c": 5, "_ct": 2},
        {"correlation_id": 5},
        {"_c": 5, "_ct": 1, "flow": 5 << 2 | 2},
        {"flow": 5 << 2 | 3},
        {"flow": 5 << 2 | 1},
    ]
    events = [
        (n * 2000, 1000, [(name, {"uint64_value": value}) for name, value in link.items()])
        for n, link in enumerate(links)
    ]
    view = exported(space_with(*events, stat_names={name for link in links for name in link}))
    assert {(start[1], end[1]) for start, end in view.arrows} == {
        ("0", "3"),
        ("3", "4"),
        ("4", "5"),
    }
    assert [each.arguments for each in view.slices] == [{}] * len(links)


def test_a_counter_event_feeds_a_graph_for_each_of_its_finite_numbers(exported):
    values = {"in": {"int64_value": -3}, "out": {"uint64_value": 2**63}}
    values |= {"rate": {"double_value": math.nan}, "note": {"str_value": "x"}}
    space = space_with((0, 0, values.items()), stat_names=values)
    space.planes[0].lines[0].name = COUNTERS_LINE
    assert [(name, value) for _, name, _, value in exported(space).points] == [
        ("/host:CPU 0 in", -3),
        ("/host:CPU 0 out", 2**63),
    ]


def test_fields_may_come_in_any_order_twice_or_be_unknown(tmp_path):
    stat = varint_field(4, 1) + varint_field(30, 0) + varint_field(4, 64) + varint_field(1, 2)
    event = nested(4, stat) + varint_field(3, 2000) + varint_field(2, 1000) + nested(40, b"new")
    (found,) = export_encoded(tmp_path, event + varint_field(2, 7000) + varint_field(1, 2))
    assert found[2:] == ("0", 7, 2, {"size": 64})


@pytest.mark.parametrize(
    "event",
    [
        nested(4, nested(5, b"\xff")),
        nested(4, b"\x2a\x05ab"),
        nested(4, b"\x11abc"),
        b"\x22\x7f\x08\x01",
        b"\x10" + b"\x80" * 10 + b"\x18\x01",
        b"\x22" + b"\xff" * 9 + b"\x01",
    ],
    ids=["not UTF-8", "cut text", "cut double", "cut stat", "endless varint", "negative length"],
)
def test_a_damaged_event_is_refused_and_leaves_no_file(tmp_path, event):
    with pytest.raises(TraceError, match=r"the XLine near byte \d+ does not parse"):
        export_encoded(tmp_path, event, XEvent(offset_ps=5).SerializeToString())
    assert not (tmp_path / "out.pftrace").exists()


def test_a_time_that_does_not_fit_in_64_bits_is_refused(exported):
    space = space_with((10**6, 0, []))
    space.planes[0].lines[0].timestamp_ns = 2**63 - 1
    with pytest.raises(TraceError, match="has an impossible timestamp"):
        exported(space)


def test_arguments_of_every_type_are_carried_also_past_the_memory_of_texts(
    exported, monkeypatch, tiny_batches
):
    monkeypatch.setattr(perfetto, "_MAX_REMEMBERED_TEXTS", 2)
    stats = {"low": -5, "high": 2**64 - 1, "one": 1.0, "text": 'é"\n', "long": "x" * 300}
    trace = TraceBuilder()
    for n in range(3):
        trace.plane().line(1).add("op", EPOCH_NS + n, 0, stats | {"raw": b"abc", "x": math.inf})
    view = exported(built(trace))
    assert [float(each.arguments.pop("x")) for each in view.slices] == [math.inf] * 3
    assert [each.arguments for each in view.slices] == [stats | {"raw": "(3 bytes)"}] * 3


def test_display_names_are_used_and_events_without_a_time_are_counted(exported):
    space = make_trace(events=1)
    kind = space.planes[0].event_metadata[1]
    kind.display_name = "fusion"
    space.planes[0].stat_metadata[2].name = "flops"
    kind.stats.add(metadata_id=2, int64_value=7)
    space.planes[0].lines[0].events.add(metadata_id=1, num_occurrences=4)
    view = exported(space)
    assert [(each.name, each.arguments) for each in view.slices] == [
        ("fusion", {"flops": 7, "long_name": "op of w0"})
    ]
    assert view.messages == ["warning: left out 1 event with a count but no time"]


@pytest.mark.samples
def test_a_real_gpu_trace_keeps_every_event_and_links_launches_to_kernels(exported, gpu_sample):
    view, events = exported(load(gpu_sample)), events_of(load(gpu_sample))
    assert Counter(each.start_ns for each in view.slices) == Counter(e.start_ns for e in events)
    launches = [end for start, end in view.arrows.elements() if "LaunchKernel" in start[1]]
    assert len(launches) == sum("LaunchKernel" in event.name for event in events) > 0
