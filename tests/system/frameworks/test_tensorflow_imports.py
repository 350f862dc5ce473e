"""The importers against files that TensorFlow wrote, and what its own readers find in them."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import invoke
from tests.support.processes import HERE
from tests.support.traces import built, events_of, save, xprof_rows
from xbaton_protos.tensor_pb2 import TensorProto
from xbaton_xspace._importing import tensors
from xbaton_xspace._importing.debugger import reader as debugger
from xbaton_xspace._importing.recognition import Format, format_of
from xbaton_xspace._importing.step_stats import reader as step_stats

pytestmark = pytest.mark.heavy

SCRIPT = HERE / "tensorflow_inputs.py"
MODES = "NO_TENSOR", "CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "SHAPE", "FULL_TENSOR"
HEALTH = "negative_inf", "positive_inf", "nan"
LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One process makes everything, since starting TensorFlow takes seconds."""
    folder = tmp_path_factory.mktemp("tensorflow")
    command = [sys.executable, SCRIPT, folder]
    unshare = ["unshare", "--net", "--map-root-user"]
    if shutil.which("unshare") and subprocess.call([*unshare, "true"]) == 0:
        command = [*unshare, sys.executable, "-c", LOOPBACK_UP, *command, "--cluster"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return folder, json.loads((folder / "expected.json").read_text())


def only(traces):
    (trace,) = traces.values()
    return built(trace)


def assert_same_nodes(events, expected):
    """Timeline reads the microseconds, whose start and end are each rounded down."""
    found = sorted(
        [e.stats["device"], e.name, e.start_ns // 1000, e.duration_ns, e.stats.get("op_type")]
        for e in events
        if "device" in e.stats
    )
    wanted = sorted(
        [device, name, start, length, op] for device, name, op, start, length in expected
    )
    assert [node[:3] for node in found] == [node[:3] for node in wanted]
    for (*_, duration_ns, op), (_, name, _, duration_us, their_op) in zip(
        found, wanted, strict=True
    ):
        assert abs(duration_ns - duration_us * 1000) < 1000
        assert op == their_op or name == "RecvTensor"


@pytest.mark.parametrize("name", ["run.pb", "run.pbtxt", "step.pb", "step.pbtxt"])
def test_nodes_agree_with_tensorflows_timeline(made, name):
    folder, expected = made
    assert format_of(folder / name) is Format.STEP_STATS
    assert_same_nodes(events_of(only(step_stats.read(folder / name))), expected["nodes"])


def test_a_graph_is_not_taken_for_step_stats(made):
    assert format_of(made[0] / "graph.pb") is None


def test_each_task_of_a_cluster_is_a_source(made, program):
    program("unshare")
    folder, expected = made[0] / "cluster", made[1].get("cluster")
    if not expected:
        pytest.skip("network namespaces are not allowed here")
    spaces = {task: built(trace) for task, trace in step_stats.read(folder / "run.pb").items()}
    assert list(spaces) == ["ps-0", "worker-1"]
    for task, space in spaces.items():
        nodes = [node for node in expected["nodes"] if f"/job:{task[:-2]}/" in node[0]]
        assert "RecvTensor" in {node[1] for node in nodes}
        assert_same_nodes(events_of(space), nodes)


@pytest.mark.parametrize("mode", MODES)
def test_traces_agree_with_tensorflows_reader(made, mode):
    folder, expected = made[0] / mode, made[1]["dumps"][mode]
    space = only(debugger.read(folder))
    assert not space.warnings
    events = [event for event in events_of(space) if event.line.startswith("/job:")]
    traces = sorted(expected["traces"], key=lambda trace: trace["wall_time"])
    assert [
        (e.name, e.stats["op_type"], e.stats["output_slot"], e.stats["device"], e.start_ns // 1000)
        for e in events
    ] == [
        (t["name"], t["type"], t["slot"], t["device"], round(t["wall_time"] * 1e6)) for t in traces
    ]
    eager = [event for event in events_of(space) if event.line.startswith("Eager")]
    assert [event.stats["op_type"] for event in eager] == expected["executions"]
    assert any(event.stats["graph"].startswith("step/while_body") for event in events)
    positions = {
        "CURT_HEALTH": {"tensor_id": 0, "inf_or_nan": 1},
        "CONCISE_HEALTH": dict(zip(("tensor_id", "elements", *HEALTH), range(5), strict=True)),
        "FULL_HEALTH": {"rank": 3, "elements": 4, "nan": 7, "negative": 8, "positive": 10},
        "SHAPE": {"tensor_id": 0, "rank": 2, "elements": 3},
    }
    for event, trace in zip(events, traces, strict=True):
        for name, position in positions.get(mode, {}).items():
            assert event.stats[name] == trace["numbers"][position]
    shapes = {event.stats.get("shape") for event in events if event.name == "wide"}
    assert shapes == {
        {"SHAPE": "[..., 2, 1, 1, 1, 1, 3]", "FULL_TENSOR": "[1, 2, 1, 1, 1, 1, 3]"}.get(mode)
    }


@pytest.mark.parametrize("name", [*MODES, "eager"])
def test_inspect_names_the_op_that_tensorflows_monitor_finds_first(made, name):
    folder, expected = made[0] / name, made[1]["dumps"][name]
    verdict = json.loads(invoke("inspect", folder, "--json").stdout)["inf_or_nan"]
    if not expected["first"]:
        assert verdict["first"] is None
        assert f"the mode {name} does not record Inf or NaN" in verdict["doubts"][0]
        return
    first, ((op_type, wall_time, *counts),) = verdict["first"], expected["first"]
    assert (first["op_type"], first["time_ns"]) == (op_type, round(wall_time * 1e6) * 1000)
    assert [first[key] for key in HEALTH] == counts
    path, _, line = first["source_line"].rpartition(":")
    assert Path(path) == SCRIPT
    assert SCRIPT.read_text().splitlines()[int(line) - 1].strip() == first["code"]
    assert ("/ 0.0" if name == "eager" else "# The first bad op.") in first["code"]
    assert verdict["doubts"] == []


def test_what_the_circular_buffer_dropped_is_noticed(made):
    folder, dumps = made[0], made[1]["dumps"]
    assert len(dumps["unbuffered"]["traces"]) > 1000
    assert not only(debugger.read(folder / "unbuffered")).warnings
    for name in "buffered", "small-buffer":
        (warning,) = only(debugger.read(folder / name)).warnings
        claimed = int(warning.partition("at least ")[2].split()[0].replace(",", ""))
        assert 0 < claimed <= len(dumps["unbuffered"]["traces"]) - len(dumps[name]["traces"])
        assert "an earlier one may be missed" in invoke("inspect", folder / name).stdout


def test_a_gzipped_dump_reads_the_same(made, tmp_path):
    for path in (made[0] / "FULL_HEALTH").iterdir():
        (tmp_path / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    assert only(debugger.read(tmp_path)) == only(debugger.read(made[0] / "FULL_HEALTH"))


def test_every_type_that_can_hold_inf_or_nan_is_counted(made):
    for dtype, content, counts in made[1]["tensors"]:
        stats = tensors.describe(TensorProto.FromString(bytes.fromhex(content)))
        assert [stats[key] for key in ("dtype", *HEALTH)] == [dtype, *counts]


def test_our_messages_match_tensorflows(made):
    assert made[1]["differences"] == []


def test_xprof_draws_every_event_and_the_memory(made, tmp_path):
    for space in only(step_stats.read(made[0] / "run.pb")), only(debugger.read(made[0] / "SHAPE")):
        (drawn,) = xprof_rows(save(space, tmp_path / "trace.xplane.pb")).values()
        names = [e["name"] for e in drawn for _ in e.get("entries", [e])]
        assert sorted(names) == sorted(event.name for event in events_of(space))


def test_importing_needs_no_tensorflow_or_numpy(made, tmp_path):
    for name in "tensorflow", "numpy":
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    shutil.copy(made[0] / "run.pbtxt", tmp_path)
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import xbaton.__main__"
    for path, sign in (tmp_path / "run.pbtxt", "/host:CPU"), (made[0] / "FULL_TENSOR", "NaN: Log"):
        command = [sys.executable, "-c", script, "inspect", path]
        assert sign in subprocess.run(command, capture_output=True, text=True, check=True).stdout
