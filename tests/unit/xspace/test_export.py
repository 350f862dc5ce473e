import math
from collections import Counter

import pytest
from hypothesis import strategies as st

from tests.support.exports import view_of
from tests.support.kineto import START_NS, mark, step, text_of
from tests.support.sampling import sampled
from tests.support.traces import EPOCH_NS, built, events_of, load, make_trace, save
from xbaton_xspace._exporting import perfetto
from xbaton_xspace._exporting.export import export
from xbaton_xspace._exporting.timeline import Timeline
from xbaton_xspace._format.builder import TraceBuilder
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


def test_arguments_of_every_type_are_carried_also_past_the_memory_of_texts(exported, monkeypatch):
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
