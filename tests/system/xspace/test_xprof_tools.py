"""XProf's op and memory tools show a PyTorch trace's own figures."""

import gzip
import json
import random
from collections import Counter, defaultdict
from decimal import Decimal

import pytest

from tests.support.cli import invoke
from tests.support.kineto import PID, START_NS, mark, span, step, text_of
from tests.support.traces import built, events_of, load, save, xprof_tool
from tests.support.xprof_tables import (
    assert_host_ops_agree,
    assert_peaks_agree,
    op_stats,
    records,
    spelled,
)
from xbaton_xspace._importing.chrome import reader as chrome


@pytest.fixture
def converted(tmp_path):
    def convert(events, **members):
        """Shuffle the events, since Kineto promises no order."""
        shuffled = random.Random(0).sample(events, len(events))
        (path := tmp_path / "trace.json").write_text(text_of(shuffled, **members))
        return save(built(chrome.read(path)), tmp_path / "rank0.xplane.pb")

    return convert


def launched(name, at_us, length_us, correlation, cat="kernel", tid=PID):
    on_gpu = {"device": 0, "stream": 7, "correlation": correlation}
    return [
        span("cudaLaunchKernel", at_us, 1, "cuda_runtime", tid=tid, correlation=correlation),
        span(name, 1000 + 100 * correlation, length_us, cat, pid=0, tid=7, **on_gpu),
    ]


def memory(at_us, size, total, address, device=None):
    where = {"Device Type": int(device is not None), "Device Id": -1 if device is None else device}
    args = {"Bytes": size, "Total Allocated": total, "Total Reserved": 4096, "Addr": address}
    return mark("i", "[memory]", at_us, args=args | where)


def test_host_ops_are_counted_once_with_their_total_and_self_time(converted):
    path = converted(
        [
            span("ProfilerStep#1", 0, 200, "user_annotation"),
            span("forward", 5, 100, "user_annotation"),
            span("aten::linear", 10, 50),
            span("aten::addmm", 20, 30),
            memory(25, 64, 64, 1),
            span("aten::addmm", 70, 5),
            span("autograd::engine::evaluate_function: MmBackward0", 110, 20, tid=PID + 1),
            span("gloo:all_reduce", 115, 8, tid=PID + 1),
        ]
    )
    assert op_stats([path], "Host") == {
        "aten.linear": (1, 50, 20),
        "aten.addmm": (2, 35, 35),
        "autograd.engine.evaluate_function MmBackward0": (1, 20, 12),
        "gloo": (1, 8, 8),
    }


def test_ops_that_end_together_are_all_counted_and_keep_their_nanoseconds(converted):
    times_us = [(0, 100), (10, 20), (15, 15), (20, 10), (30, 0), (30, 5), (31, 4), (35, 65)]
    events = [span(f"aten::op{n}", *each) for n, each in enumerate(times_us)]
    path = converted(events)
    assert_host_ops_agree(events, path)
    assert {e.name: (e.start_ns - START_NS, e.duration_ns) for e in events_of(load(path))} == {
        f"aten::op{n}": (at * 1000, length * 1000) for n, (at, length) in enumerate(times_us)
    }


def test_device_work_counts_towards_the_innermost_op_around_its_launch(converted):
    path = converted(
        [
            span("ProfilerStep#1", 0, 200, "user_annotation"),
            *(span("aten::linear", 10, 50), span("aten::addmm", 10, 20)),
            *launched("gemm", 15, 30, 1),
            *launched("bias", 40, 4, 2),
            span("aten::copy_", 12, 20, tid=PID + 1),
            *launched("Memcpy HtoD", 15, 7, 3, "gpu_memcpy", tid=PID + 1),
            span("nccl:all_reduce", 70, 10, "user_annotation"),
            *launched("ncclKernel", 75, 20, 4),
            *launched("replayed", 100, 2, 5),
            launched("orphan", 0, 3, 6)[1],
        ]
    )
    times_us = {
        "aten.addmm": 30,
        "aten.linear": 4,
        "aten.copy_": 7,
        "nccl.all_reduce": 20,
        "(no op)": 5,
    }
    assert {op: figures[1] for op, figures in op_stats([path], "Device").items()} == times_us
    kernels = records(xprof_tool([path], "kernel_stats"))
    assert {each["kernel_name"]: each["op_name"] for each in kernels} == {
        "gemm": "aten.addmm",
        "bias": "aten.linear",
        "ncclKernel": "nccl.all_reduce",
        "replayed": "(no op)",
        "orphan": "(no op)",
    }
    (program,) = xprof_tool([path], "op_profile")["byProgramExcludeIdle"]["children"]
    assert {op["name"]: op["metrics"]["rawTime"] / 1e6 for op in program["children"]} == times_us
    top_ops = xprof_tool([path], "overview_page")[0]["rows"]
    assert "aten.addmm" in {cell["v"] for cell in top_ops[0]["c"]}


def test_a_kernel_gets_no_op_if_launches_in_two_ops_share_its_id(converted):
    other = [span("aten::add", 10, 20, tid=2), launched("gemm", 15, 30, 1, tid=2)[0]]
    path = converted([span("aten::mm", 10, 20), *launched("gemm", 15, 30, 1), *other])
    assert op_stats([path], "Device") == {"(no op)": (1, 30, 30)}


def test_the_memory_profile_has_each_peak_and_the_ops_that_hold_it(converted):
    events = [
        *(span("ProfilerStep#1", 0, 40, "user_annotation"), span("aten::mm", 10, 20)),
        *(span("aten::empty", 11, 3), memory(12, 512, 1512, 1, device=1)),
        *(memory(15, 100, 1612, 2, device=1), memory(16, -100, 1512, 2, device=1)),
        *(span("ProfilerStep#2", 50, 40, "user_annotation"), span("aten::add", 55, 10)),
        *(memory(56, 256, 1768, 3, device=1), memory(70, -512, 1256, 1, device=1)),
        memory(57, 8, 8, 1),
    ]
    path = converted(events, deviceProperties=[{"id": 1, "totalGlobalMem": 8000}])
    profiles = xprof_tool([path], "memory_profile")["memoryProfilePerAllocator"]
    summaries = {name: each["profileSummary"] for name, each in profiles.items()}
    assert {name: each["peakStats"]["peakBytesInUse"] for name, each in summaries.items()} == {
        "GPU 1": "1768",
        "CPU": "8",
    }
    assert summaries["GPU 1"]["memoryCapacity"] == "8000"
    held = [each["activityMetadata"] for each in profiles["GPU 1"]["memoryProfileSnapshots"]]
    assert [(each["tfOpName"], each["allocationBytes"]) for each in held] == [
        ("aten.mm", "512"),
        ("aten.add", "256"),
    ]
    assert [each["allocationBytes"] for each in profiles["GPU 1"]["specialAllocations"]] == ["1000"]


def test_ranks_add_up_as_files_of_their_own_and_their_gpus_also_when_merged(tmp_path):
    for name in "ab":
        (source := tmp_path / f"{name}.json").write_text(text_of(step(1, 0)))
        save(built(chrome.read(source)), tmp_path / "apart" / f"{name}.xplane.pb")
    apart, merged = sorted((tmp_path / "apart").iterdir()), tmp_path / "all.xplane.pb"
    assert invoke("merge", *apart, "-o", merged).returncode == 0
    assert op_stats(apart, "Host") == {"aten.mm": (2, 40, 40), "MmBackward0": (2, 40, 40)}
    assert op_stats(apart, "Device") == {"aten.mm": (2, 60, 60)}
    assert op_stats([merged], "Device") == {"aten.mm": (2, 60, 60)}


def test_an_export_imports_again_with_each_allocation_once(converted, tmp_path):
    path = converted([*step(1, 0), memory(12, 512, 512, 1)])
    assert invoke("convert", path, "-o", tmp_path / "out.json").returncode == 0
    names = Counter(each.name for each in events_of(built(chrome.read(tmp_path / "out.json"))))
    assert (names["[memory]"], names["MemoryAllocation"]) == (1, 1)


def sample(gpu_sample, name, tmp_path):
    source = gpu_sample.with_name(f"kineto-{name}.json.gz")
    events = json.loads(gzip.decompress(source.read_bytes()), parse_float=Decimal)["traceEvents"]
    return events, save(built(chrome.read(source)), tmp_path / "rank.xplane.pb")


@pytest.mark.samples
def test_a_real_gpu_trace_has_its_own_op_times_and_peaks(gpu_sample, tmp_path):
    """Kineto's `External id`, which the importer does not use, says which op is right."""
    events, path = sample(gpu_sample, "h100", tmp_path)
    ops = {e["args"]["External id"]: e["name"] for e in events if e.get("cat") == "cpu_op"}
    times_us = defaultdict(float)
    for event in events:
        if event.get("cat") in ("kernel", "gpu_memcpy"):
            times_us[spelled(ops[event["args"]["External id"]])] += float(event["dur"])
    shown = {op: figures[1] for op, figures in op_stats([path], "Device").items()}
    assert shown == pytest.approx(times_us)
    assert_host_ops_agree(events, path)
    assert_peaks_agree(events, path)


@pytest.mark.samples
@pytest.mark.parametrize("name", ["rank0", "rank1"])
def test_older_gpu_traces_have_their_own_op_times(name, gpu_sample, tmp_path):
    events, path = sample(gpu_sample, name, tmp_path)
    work = [e for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    shown = op_stats([path], "Device")
    assert sum(figures[1] for figures in shown.values()) == sum(each["dur"] for each in work)
    assert "(no op)" not in shown
    assert_host_ops_agree(events, path)
