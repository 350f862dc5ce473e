import json
from contextlib import suppress

import pytest
from google.protobuf import text_format
from hypothesis import strategies as st

from tests.support.cli import invoke
from tests.support.sampling import sampled
from tests.support.step_stats import CPU, EPOCH_US, FOUR_TASKS, TASKS, TWO_GPUS, added, node, step
from tests.support.traces import EPOCH_NS, built, events_of, make_trace, save
from xbaton_protos.step_stats_pb2 import NodeExecStats, RunMetadata
from xbaton_xspace._errors import TraceError
from xbaton_xspace._importing.recognition import Format, format_of
from xbaton_xspace._importing.step_stats import reader as step_stats

ALLOCATION = {
    "requested_bytes": 21,
    "allocated_bytes": 32,
    "allocator_name": "cpu",
    "allocation_id": 7,
    "has_single_reference": True,
    "ptr": 2**64 - 1,
}
MEMORY = {
    "allocator_name": "cpu",
    "total_bytes": 96,
    "peak_bytes": 64,
    "live_bytes": 32,
    "allocator_bytes_in_use": 4096,
}
RECORDS = [
    {"alloc_micros": EPOCH_US + at_us, "alloc_bytes": size} for at_us, size in ((9, -32), (6, 64))
]
TENSOR = {
    "dtype": "DT_FLOAT_REF",
    "shape": {"dim": [{"size": 2, "name": "batch"}, {"size": 3}]},
    "allocation_description": ALLOCATION,
}
EVERY_FIELD = NodeExecStats(
    node_name="dense/MatMul",
    timeline_label="[cpu 0.1MB 0.1MB] dense/MatMul = MatMul(x, w)",
    thread_id=3,
    all_start_micros=EPOCH_US + 5,
    all_start_nanos=EPOCH_NS + 5100,
    scheduled_micros=EPOCH_US + 2,
    scheduled_nanos=EPOCH_NS + 2050,
    op_start_rel_micros=1,
    op_start_rel_nanos=1200,
    op_end_rel_micros=3,
    op_end_rel_nanos=3300,
    all_end_rel_micros=4,
    all_end_rel_nanos=4400,
    memory=[{**MEMORY, "allocation_records": RECORDS}],
    output=[{"slot": 1, "tensor_description": TENSOR}],
    referenced_tensor=[ALLOCATION],
    memory_stats={"temp_memory_size": 8, "persistent_tensor_alloc_ids": [7, 9]},
)
RUN = RunMetadata(
    step_stats={
        "dev_stats": [{"device": CPU, "node_stats": [EVERY_FIELD], "thread_names": {3: "io"}}]
    }
)
TEXT = text_format.MessageToString(RUN)


def spans(space):
    return [(e.line, e.name, e.start_ns - EPOCH_NS, e.duration_ns) for e in events_of(space)]


def test_every_field_of_a_node_is_carried():
    assert len(EVERY_FIELD.ListFields()) == len(NodeExecStats.DESCRIPTOR.fields)
    space = added(RUN.SerializeToString())
    assert spans(space) == [
        ("CPU:0 io", "dense/MatMul", 5100, 4400),
        ("CPU:0 io", "(compute)", 6300, 2100),
        ("CPU:0 waiting", "(scheduled)", 2050, 3050),
        ("_counters_", "Memory of the step: cpu", 6000, 0),
        ("_counters_", "Memory of the step: cpu", 9000, 0),
        ("_counters_", "Memory in use: cpu", 9500, 0),
    ]
    event, _, _, *points = events_of(space)
    assert [point.stats["bytes"] for point in points] == [64, 32, 4096]
    groups = {"output.1": ALLOCATION, "referenced_tensor.0": ALLOCATION, "memory.0": MEMORY}
    assert event.stats == {
        "op_type": "MatMul",
        "inputs": "x, w",
        "label": EVERY_FIELD.timeline_label,
        "device": CPU,
        "thread_id": 3,
        "scheduling_delay_ns": 3050,
        "op_start_rel_ns": 1200,
        "op_end_rel_ns": 3300,
        "output.1.dtype": "float32_ref",
        "output.1.shape": "[batch=2, 3]",
        "memory_stats.temp_memory_size": 8,
        "memory_stats.persistent_tensor_alloc_ids": "[7, 9]",
        **{f"{name}.{key}": group[key] for name, group in groups.items() for key in group},
    }


def test_a_node_is_never_drawn_inside_another():
    inner = node("short", 2, 3, op_start_rel_micros=1, op_end_rel_micros=9)
    assert spans(added(step((CPU, node("long", 0, 10), node("next", 10, 1)), (CPU, inner)))) == [
        ("CPU:0", "long", 0, 10_000),
        ("CPU:0", "next", 10_000, 1000),
        ("CPU:0 (2)", "short", 2000, 3000),
        ("CPU:0 (2)", "(compute)", 3000, 2000),
    ]


def test_a_kernel_is_drawn_once_on_its_own_gpu():
    space = added(TWO_GPUS)
    assert sorted((e.plane, e.line, e.name, e.stats.get("op_type")) for e in events_of(space)) == [
        ("/device:GPU:0", "stream:all", "a:MatMul", "MatMul"),
        ("/device:GPU:1", "memcpy", "b:MEMCPYHtoD", "MEMCPYHtoD"),
        ("/device:GPU:1", "stream:14", "a:MatMul", "MatMul"),
        ("/device:GPU:1", "stream:all", "c:Add", "Add"),
        ("/host:CPU", "GPU:1", "a", None),
    ]


def test_tasks_stay_apart_in_files_and_in_inspect(tmp_path):
    (path := tmp_path / "step").write_bytes(FOUR_TASKS)
    names = {task: events_of(built(trace))[0].name for task, trace in step_stats.read(path).items()}
    assert names == {task: task for task in TASKS}
    assert len(json.loads(invoke("inspect", path, "--json").stdout)["files"]) == len(TASKS)


def test_nodes_with_absurd_times_are_counted_and_set_aside():
    unset = {"node_name": "unset", "all_end_rel_micros": 1}
    space = added(step((CPU, node("a", 0, 1), unset, unset, node("backwards", 0, -1))))
    assert spans(space) == [("CPU:0", "a", 0, 1000)]
    assert space.warnings == [f"{CPU}: left out 3 nodes with a missing or absurd time"]


@pytest.mark.parametrize(
    "content",
    [
        RUN.step_stats.SerializeToString(),
        RUN.SerializeToString() + b"\x1a\x02\x0a\x00",
        text_format.MessageToString(RUN.step_stats, as_one_line=True).encode(),
        f'{TEXT} partition_graphs {{ node {{ name: "}}" attr {{ f: -inf }} }} }}'.encode(),
        f"# A comment\n\nsession_metadata {{ version: 1 }}\n{TEXT}".encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["step", "with graphs", "step as text", "text with graphs", "comment", "PowerShell"],
)
def test_every_encoding_is_recognised_and_reads_the_same(tmp_path, content):
    (path := tmp_path / "any").write_bytes(content)
    assert format_of(path) is Format.STEP_STATS
    assert built(step_stats.read(path)["localhost"]) == added(RUN.SerializeToString())


@pytest.mark.parametrize("plane", [{}, {"id": 10}, {"id": 47}, {"name": ""}])
def test_an_xspace_is_not_recognised(tmp_path, plane):
    space = make_trace()
    for name, value in plane.items():
        setattr(space.planes[0], name, value)
    assert format_of(save(space, tmp_path / "w0.xplane.pb")) is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no node timings; run the step with"),
        (b"partition_graphs { }", "holds no node timings"),
        (RUN.SerializeToString()[:-9], "begins as a RunMetadata but is cut off"),
        (TEXT[:-9].encode(), "its text is cut off"),
        (TEXT.replace("thread_id: 3", "thread_id: x").encode(), r"valid proto \(\d+:\d+"),
        (b"step_stats { " + b"a { " * 5000, "nests hundreds of levels deep"),
        (TEXT.encode().ljust(50_001), "the limit for a RunMetadata as text"),
    ],
    ids=["empty", "untraced", "cut", "cut text", "mistyped", "deep", "large"],
)
def test_bad_input_is_refused_with_its_cause(monkeypatch, content, cause):
    monkeypatch.setattr(step_stats, "MAX_TEXT_BYTES", 50_000)
    with pytest.raises(TraceError, match=cause):
        added(content)


@sampled(10, 100, st.sampled_from([RUN.SerializeToString(), TEXT.encode()]), st.data())
def test_any_bytes_are_read_or_refused(whole, data):
    content = bytearray(whole)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(content) - 1))
        content[at : at + 1] = data.draw(st.binary(min_size=1, max_size=2))
    with suppress(TraceError):
        space = added(bytes(content))
        assert events_of(space) or space.warnings


TIMES = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 9)
TIME_FIELDS = [f.name for f in NodeExecStats.DESCRIPTOR.fields if f.type == f.TYPE_INT64]


@sampled(
    10, 100, st.lists(st.dictionaries(st.sampled_from(TIME_FIELDS), TIMES), min_size=1, max_size=4)
)
def test_whatever_its_times_a_node_is_drawn_or_counted(nodes):
    space = added(step((CPU, *nodes)))
    lost = sum(int(warning.split()[3]) for warning in space.warnings)
    assert sum("device" in event.stats for event in events_of(space)) + lost == len(nodes)
