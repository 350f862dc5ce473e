import gzip
import json
import os
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.cli import invoke
from tests.support.dumps import DEVICE, framed, program, record, steps, trace, write_dump
from tests.support.sampling import sampled
from tests.support.traces import EPOCH_NS, built, events_of, make_trace, save
from xbaton._model.manifest import HostRecord, Manifest, SourceRecord
from xbaton_protos.tensor_pb2 import DataType, TensorProto
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.pieces import write_pieces
from xbaton_xspace._format.rewrite import Alignment, aligned
from xbaton_xspace._format.wire import open_data
from xbaton_xspace._importing import tensors
from xbaton_xspace._importing.debugger import reader as debugger
from xbaton_xspace._importing.debugger import tfrecord

DTYPES = {tensors.dtype_name(number): number for number in DataType.values() if number < 100}
FLOATS = [
    name for name in DTYPES if ("float" in name and "float4" not in name) or "complex" in name
]


def read(folder, host="w0", **options):
    space = built(debugger.read(folder, **options)[host])
    return [event for event in events_of(space) if event.line == DEVICE], list(space.warnings)


def times_us(events):
    return [(event.start_ns - EPOCH_NS) // 1000 for event in events]


def verdict(path):
    return json.loads(invoke("inspect", path, "--json").stdout)["inf_or_nan"]


def test_a_trace_is_joined_to_its_op_by_name_or_else_by_tensor_id(tmp_path):
    write_dump(tmp_path, [trace(0, "mul"), trace(1, "", tensor_id=21)])
    events, warnings = read(tmp_path)
    keys = "op_type", "output_slot", "graph", "source_line", "code"
    assert [(event.name, *map(event.stats.get, keys)) for event in events] == [
        ("mul", "Mul", 0, "step", "/src/train.py:2", "y = x * x"),
        ("log", "Log", 1, "step", "/src/train.py:3", "return log(y)"),
    ]
    assert warnings == []


@pytest.mark.parametrize(
    ("damage", "kept", "warning"),
    [
        (lambda a, b, c: a + b + c[:-3], [0, 1], "ends in the middle of a record"),
        (lambda a, b, c: a + b + c[:5], [0, 1], "ends in the middle of a record"),
        (lambda a, b, c: a + b[:40] + b"?" + b[41:] + c, [0, 2], "lost at least 1 record"),
        (lambda a, b, c: a + b"\xff" + b[1:] + c, [0, 2], "lost at least 1 record"),
        (lambda a, b, c: a + b[:30] + c + c, [0, 2, 2], "lost at least 1 record"),
        (lambda a, b, c: a + bytes(10**6) + c, [0, 2], "lost at least 1 record"),
        (lambda a, b, c: a + framed(b"\xff") + framed(b"") + c, [0, 2], "lost at least 2 records"),
    ],
    ids=["cut", "cut header", "payload", "length", "short", "hole", "no event"],
)
def test_intact_records_survive_damage(tmp_path, damage, kept, warning):
    events, warnings = read(write_dump(tmp_path, [damage(trace(0), trace(1), trace(2))]))
    assert times_us(events) == kept
    assert len(warnings) == 1
    assert f".graph_execution_traces {warning}" in warnings[0]


def test_traces_that_are_ahead_of_their_graph_are_kept(tmp_path):
    write_dump(tmp_path, [trace(0, "mul"), trace(1, "log")], graphs=program()["graphs"][:2])
    events, (warning,) = read(tmp_path)
    assert [(e.name, e.stats.get("op_type")) for e in events] == [("mul", "Mul"), ("log", None)]
    assert "no op type or source line is known for 1 trace" in warning


def test_a_lost_source_file_gives_no_line_rather_than_a_wrong_one(tmp_path):
    first, second = program()["source_files"]
    write_dump(tmp_path, [trace(0)], source_files=[first[:-1] + b"?", second, second])
    (event,), (warning,) = read(tmp_path)
    assert "source_line" not in event.stats
    assert ".source_files lost at least 1 record" in warning


def test_a_missing_file_is_named(tmp_path):
    (path,) = write_dump(tmp_path, *steps([0])).glob("*.graph_execution_traces")
    path.unlink()
    assert "has no .graph_execution_traces file" in read(tmp_path)[1][0]


def test_a_worker_takes_its_ops_from_the_dump_of_the_host_that_built_the_graph(tmp_path):
    traces, calls = steps(range(3))
    write_dump(tmp_path, [], calls, host="chief")
    write_dump(tmp_path, traces, host="w1.example", graphs=[], stack_frames=[], source_files=[])
    assert read(tmp_path, "chief") == ([], [])
    (one_file,) = tmp_path.glob("*w1.example.metadata")
    assert list(debugger.read(one_file)) == ["w1.example"]
    for path in tmp_path, one_file:
        events, warnings = read(path, "w1.example")
        assert (events[0].stats["source_line"], len(events), warnings) == ("/src/train.py:2", 6, [])


def test_two_dumps_of_one_host_stay_apart(tmp_path):
    write_dump(write_dump(tmp_path, [trace(0)]), [trace(5)], second=2)
    events, (warning,) = read(tmp_path, "w0-2")
    assert times_us(events) == [5]
    assert "one of 2 dumps of this host" in warning


def test_only_dumps_are_recognised(tmp_path):
    (tmp_path / "events.out.tfevents.1.w0").write_bytes(record())
    (tmp_path / "model.metadata").write_text("{}")
    save(make_trace(), tmp_path / "w0.xplane.pb")
    assert not any(map(debugger.recognises, [tmp_path, tmp_path / "none", *tmp_path.iterdir()]))
    (tmp_path / "renamed").write_bytes(gzip.compress(trace(0)))
    assert times_us(read(tmp_path / "renamed", "renamed")[0]) == [0]


def test_a_window_of_a_large_dump_is_found_without_reading_the_rest(tmp_path, monkeypatch):
    traces, calls = steps(range(10_000), every_us=10**6)
    write_dump(tmp_path, [*traces, traces[0][:20]], calls)
    checked = []
    monkeypatch.setattr(
        tfrecord, "checksum", lambda b, real=tfrecord.checksum: checked.append(b) or real(b)
    )
    start_ns = EPOCH_NS + 7000 * 10**9 + 1000
    events, warnings = read(tmp_path, window_ns=(start_ns, start_ns + 10**9))
    assert times_us(events) == [7000_000_001, 7001_000_000, 7001_000_001]
    assert warnings == []
    assert len(checked) < len(traces)


@pytest.mark.parametrize(
    ("window_us", "warning"),
    [
        ((500, 2002), None),
        ((2500, 9000), "3 function calls left no record of at least 5 tensors"),
        ((5500, 9000), None),
    ],
)
def test_dropped_traces_are_reported_where_they_touch_the_window(tmp_path, window_us, warning):
    traces, calls = steps(range(9))
    write_dump(tmp_path, traces[:6] + traces[11:], calls)
    window_ns = tuple(EPOCH_NS + 1000 * at_us for at_us in window_us)
    warnings = read(tmp_path, window_ns=window_ns)[1]
    assert [text.partition(":")[0] for text in warnings] == ([warning] if warning else [])


def test_a_full_buffer_of_eager_ops_is_reported(tmp_path):
    write_dump(tmp_path, [], [record(n, execution={"op_type": "Mul"}) for n in range(1000)])
    assert "buffer of 1,000 records was full" in read(tmp_path)[1][0]


def test_limits_are_refused_by_name(tmp_path):
    (path,) = write_dump(tmp_path, [trace(0)] * 10_000).glob("*_traces")
    os.truncate(path, path.stat().st_size * 2000)
    with pytest.raises(TraceError, match="traces holds about 20,000,000 records"):
        debugger.read(tmp_path)
    (path,) = tmp_path.glob("*.graphs")
    path.write_bytes(gzip.compress(path.read_bytes())[:-9])
    with pytest.raises(TraceError, match=r"graphs: its gzip data is cut off"):
        debugger.read(tmp_path)


@pytest.mark.parametrize("dtype", FLOATS)
def test_inf_and_nan_are_counted_as_numpy_counts_them(dtype):
    kind = np.dtype(getattr(ml_dtypes, dtype, dtype))
    edges = np.array([0, 1, 0x7C, 0x7F, 0x80, 0xF0, 0xFC, 0xFF], np.uint8)
    noise = np.random.default_rng(0).integers(256, size=2**14, dtype=np.uint8)
    content = np.concatenate([noise, edges[noise % 8]]).tobytes()
    with np.errstate(invalid="ignore"):
        values = np.frombuffer(content + np.array([np.inf, -np.inf]).astype(kind).tobytes(), kind)
        parts = values.astype(np.complex128).view(np.float64)
    shape = {"dim": [{"size": len(values)}]}
    tensor = TensorProto(dtype=DTYPES[dtype], tensor_shape=shape, tensor_content=values.tobytes())
    stats = tensors.describe(tensor)
    assert [stats[name] for name in tensors.InfNanCounts._fields] == [
        test(parts).sum() for test in (np.isneginf, np.isposinf, np.isnan)
    ]


@pytest.mark.parametrize(
    ("dtype", "fields", "size", "values"),
    [
        ("float16", {"half_val": [0x3C00, 0xFC00]}, 3, "[1, -inf, -inf]"),
        ("bfloat16", {"half_val": [0x3FC0]}, 1, "[1.5]"),
        ("complex64", {"scomplex_val": [1, -2]}, 1, "[1-2j]"),
        ("int8", {"int_val": [-3]}, 10**12, "[-3, -3, -3, -3, -3, -3, -3, -3, ...]"),
        ("bool", {}, 2, "[False, False]"),
        ("float32", {}, 0, "[]"),
    ],
)
def test_the_first_values_of_a_full_tensor_are_shown(dtype, fields, size, values):
    tensor = TensorProto(dtype=DTYPES[dtype], tensor_shape={"dim": [{"size": size}]}, **fields)
    assert tensors.describe(tensor)["values"] == values


FULL = record(
    graph_execution_trace={
        "tensor_debug_mode": "FULL_TENSOR",
        "tensor_proto": {"dtype": 19, "tensor_shape": {"dim": [{"size": 2}]}, "half_val": [1, 2]},
    }
)


@sampled(10, 100, st.data())
def test_any_record_is_read_or_refused(tmp_path_factory, data):
    """Each is framed anew, since the checksum would otherwise keep every change from the parser."""

    def mutated(whole):
        payload = bytearray(whole[12:-4])
        for _ in range(data.draw(st.integers(0, 2))):
            payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
        return framed(bytes(payload))

    files = {kind: list(map(mutated, records)) for kind, records in program().items()}
    traces, calls = steps(range(2))
    traces = [*map(mutated, [*traces, FULL, FULL]), data.draw(st.binary())]
    folder = write_dump(
        tmp_path_factory.getbasetemp() / "fuzz", traces, map(mutated, calls), **files
    )
    with suppress(TraceError):
        assert list(built(debugger.read(folder)["w0"]).hostnames) == ["w0"]


@pytest.fixture
def two_hosts(tmp_path):
    write_dump(tmp_path / "dump", [trace(0), trace(900, "mul", nan=4)], host="w0")
    bad = [trace(400, "log", nan=2), trace(400, "mul", nan=2)]
    return write_dump(tmp_path / "dump", [trace(0), *bad], host="w1")


def test_inspect_names_the_first_bad_op_across_hosts_also_once_merged(two_hosts, tmp_path):
    found = verdict(two_hosts)
    keys = "host", "op_name", "source_line", "nan", "time_ns"
    assert [tuple(map(op.get, keys)) for op in (found["first"], *found["later"])] == [
        ("w1", "log", "/src/train.py:3", 2, EPOCH_NS + 400_000),
        ("w0", "mul", "/src/train.py:2", 4, EPOCH_NS + 900_000),
    ]
    assert (found["checked_tensors"], found["bad_tensors"]) == (5, 3)
    assert "500 µs later by clocks whose error is not known" in found["doubts"][0]
    earlier = save(make_trace(EPOCH_NS - 10**9), tmp_path / "other.xplane.pb")
    assert invoke("merge", two_hosts, earlier, "-o", tmp_path / "m.xplane.pb").returncode == 0
    assert verdict(tmp_path / "m.xplane.pb") == found
    shown = invoke("inspect", tmp_path / "m.xplane.pb").stdout
    assert "First Inf or NaN: log (Log)\nHost:   w1\nLine:   /src/train.py:3, in step\n" in shown
    assert "inf_or_nan" not in json.loads(invoke("inspect", earlier, "--json").stdout)


@pytest.mark.parametrize(("bound_ns", "is_sure"), [(100_000, True), (300_000, False)])
def test_a_session_orders_its_hosts_by_their_corrected_clocks(two_hosts, bound_ns, is_sure):
    run, hosts = two_hosts.with_name("run"), []
    for (name, builder), offset_ns in zip(
        debugger.read(two_hosts).items(), (10**6, 0), strict=True
    ):
        raw = save(built(builder), run / "raw")
        with open_data(raw) as data, (run / f"{name}.xplane.pb").open("wb") as file:
            alignment = Alignment(offset_ns, bound_ns, EPOCH_NS - 10**9)
            write_pieces(data, aligned(read_outline(data), alignment), file)
        size = (run / f"{name}.xplane.pb").stat().st_size
        source = SourceRecord(name=name, file=f"{name}.xplane.pb", size_bytes=size)
        hosts.append(HostRecord(address=f"{name}:1", name=name, sources=[source]))
    (run / "session.json").write_text(Manifest(id="s", state="complete", hosts=hosts).to_json())
    found = verdict(run)
    assert (found["first"]["host"], found["first"]["time_ns"]) == ("w0", EPOCH_NS - 100_000)
    doubt = "the one on w1 is 500 µs later, within the clocks' error of 600 µs, so it may be first"
    assert found["doubts"] == ([] if is_sure else [doubt])


@pytest.mark.parametrize(
    ("traces", "calls", "ending"),
    [
        (*steps(range(2)), "No Inf or NaN in 4 tensors."),
        ([trace(0, "x", nan=1)], [], "so the value was made elsewhere"),
        ([trace(0)[1:], trace(1, nan=1)], [], "is lost, so an earlier one may be missed"),
        ([trace(1, nan=1), trace(2)[:-1]], [], "in 1 of 1 tensor"),
        ([trace(0, nan=1), trace(1, "log")], steps(range(3))[1], "in 1 of 2 tensors"),
        (
            [trace(2001, nan=1)],
            steps(range(3))[1],
            "overflowed, so an earlier one may be missed",
        ),
        ([], [], "it recorded no floating-point tensor"),
    ],
    ids=["healthy", "input", "damage", "cut later", "dropped later", "dropped earlier", "empty"],
)
def test_inspect_says_what_the_dump_cannot_tell(tmp_path, traces, calls, ending):
    assert invoke("inspect", write_dump(tmp_path, traces, calls)).stdout.endswith(f"{ending}\n")
