"""What XProf's own converter makes of imported traces."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from decimal import Decimal

import pytest

from tests.support.cli import invoke
from tests.support.kineto import mark, span, step, text_of
from tests.support.step_stats import FOUR_TASKS, TASKS, TWO_GPUS, added
from tests.support.traces import built, events_of, save, xprof_rows, xprof_tool
from tests.support.xprof_tables import assert_host_ops_agree, assert_peaks_agree
from xbaton_xspace._importing.chrome import reader as chrome


@pytest.fixture
def imported(tmp_path):
    def read(events):
        (path := tmp_path / "trace.json").write_text(text_of(events))
        return built(chrome.read(path))

    return read


def arrows_of(rows):
    events = [event for row in rows.values() for event in row if "bind_id" in event]
    starts = {event["bind_id"]: event["name"] for event in events if event.get("flow_out")}
    return Counter((starts.get(e["bind_id"]), e["name"]) for e in events if e.get("flow_in"))


def test_xprof_shows_kernels_steps_arrows_and_memory(imported, tmp_path):
    usage = {"Total Allocated": 512, "Device Type": 1, "Device Id": 1, "finished": False}
    frame = span("profiler.py: __enter__", -2, 4, "python_function")
    space = imported([*step(1, 0), *step(2, 100), mark("i", "[memory]", 5, args=usage), frame])
    path = save(space, tmp_path / "rank0.xplane.pb")
    rows = xprof_rows(path)
    assert arrows_of(rows) == {("cudaLaunchKernel", "gemm"): 2, ("aten::mm", "MmBackward0"): 2}
    (graph,) = [event for event in rows["/device:GPU:1"] if event["ph"] == "C"]
    assert (graph["name"], graph["entries"]) == ("Memory allocated", [[7, 512]])
    backward = [event for event in rows["/host:CPU"] if event["name"] == "MmBackward0"]
    assert [event["args"]["group_id"] for event in backward] == [0, 1]
    (kernel,) = xprof_tool([path], "kernel_stats")["rows"]
    assert {"gemm", 32, "4,1,1", "128,1,1", 60} <= {cell["v"] for cell in kernel["c"]}
    assert not any("finished" in event.stats for event in events_of(space))
    assert not space.warnings


def test_flows_bind_to_the_innermost_or_the_next_span_and_ids_may_be_reused(imported, tmp_path):
    events = [
        *(span("outer", 0, 100), span("a", 10, 5), span("d", 50, 5)),
        *(span("b", 20, 5, tid=2), span("c", 30, 5, tid=2), span("e", 60, 5, tid=2)),
        mark("f", "job", 61, tid=2, id=1, bp="e"),
        mark("s", "job", 51, id=1),
        mark("s", "job", 12, id=1),
        mark("f", "job", 21, tid=2, id=1),
        mark("s", "job", 500, id=2),
        span("f", 70) | {"bind_id": "0x1", "flow_out": True},
        span("g", 80, tid=2) | {"bind_id": "0x1", "flow_in": True},
    ]
    space = imported(events)
    rows = xprof_rows(save(space, tmp_path / "flows.xplane.pb"))
    assert arrows_of(rows) == {("a", "c"): 1, ("d", "e"): 1, ("f", "g"): 1}
    assert space.warnings == ["left out 1 flow point with no span to attach to"]


def assert_every_span_is_kept(path, tmp_path):
    content = path.read_bytes()
    text = gzip.decompress(content) if path.suffix == ".gz" else content
    trace = json.loads(text, parse_float=Decimal)
    base_ns = trace.get("baseTimeNanoseconds", 0)
    spans = [event for event in trace["traceEvents"] if event["ph"] in "Xi"]
    space = built(chrome.read(path))
    assert not space.warnings
    kept = [e for e in events_of(space) if e.line not in ("_counters_", "Allocations")]
    assert Counter((e.name, e.start_ns, e.duration_ns) for e in kept) == Counter(
        (e["name"], base_ns + e["ts"] * 1000, e.get("dur", 0) * 1000) for e in spans
    )
    rows = xprof_rows(save(space, tmp_path / "rank.xplane.pb"))
    assert sum(event["ph"] == "X" for row in rows.values() for event in row) >= len(spans)
    return spans, rows


@pytest.mark.samples
@pytest.mark.parametrize("name", ["h100", "rank0", "rank1"])
def test_real_gpu_traces_keep_every_span_and_each_kernel_has_its_arrow(name, gpu_sample, tmp_path):
    path = gpu_sample.with_name(f"kineto-{name}.json.gz")
    spans, rows = assert_every_span_is_kept(path, tmp_path)
    kernels = Counter(span["name"] for span in spans if span.get("cat") == "kernel")
    reached = Counter(end for start, end in arrows_of(rows).elements() if start)
    assert kernels
    assert not kernels - reached


TRAINING = """
import sys, torch
from torch.profiler import profile, schedule
model = torch.nn.Linear(8, 8)
with profile(record_shapes=True, profile_memory=True, schedule=schedule(wait=0, warmup=1, active=3),
             on_trace_ready=lambda done: done.export_chrome_trace(sys.argv[1])) as profiler:
    for _ in range(4):
        model(torch.ones(4, 8)).sum().backward()
        profiler.step()
"""


@pytest.mark.heavy
def test_a_trace_from_pytorch_itself(tmp_path):
    path = tmp_path / "job.pt.trace.json"
    subprocess.run([sys.executable, "-c", TRAINING, path], check=True, capture_output=True)
    _, rows = assert_every_span_is_kept(path, tmp_path)
    assert arrows_of(rows)["aten::addmm", "AddmmBackward0"] == 3
    assert {e["args"]["group_id"] for e in rows["/host:CPU"] if e["name"] == "aten::addmm"} == {
        0,
        1,
        2,
    }
    assert "Memory allocated" in {event["name"] for event in rows["/host:CPU"]}
    events = json.loads(path.read_text(), parse_float=Decimal)["traceEvents"]
    assert_host_ops_agree(events, tmp_path / "rank.xplane.pb")
    assert_peaks_agree(events, tmp_path / "rank.xplane.pb")


def test_ranks_with_equal_ids_get_their_own_rows_and_no_arrows_between_them(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.json").write_text(text_of(step(1, 0)))
    assert invoke("convert", tmp_path, "-o", tmp_path / "all.xplane.pb").returncode == 0
    rows = xprof_rows(tmp_path / "all.xplane.pb")
    assert len(rows) == 6
    assert not any("bind_id" in event for row in rows.values() for event in row)


def test_step_stats_kernels_are_drawn_once_on_their_own_gpu(tmp_path):
    rows = xprof_rows(save(added(TWO_GPUS), tmp_path / "gpu.xplane.pb"))
    assert {row: len(events) for row, events in rows.items()} == {
        "/device:GPU:0": 1,
        "/device:GPU:1": 3,
        "/host:CPU": 1,
    }


def test_step_stats_tasks_get_a_row_each(tmp_path):
    rows = xprof_rows(save(added(FOUR_TASKS, FOUR_TASKS), tmp_path / "all.xplane.pb"))
    assert {row.split()[1]: [e["name"] for e in rows[row]] for row in rows} == {
        task: [task] * 2 for task in TASKS
    }
