"""Files from other devices, other tools and old versions, and files built to waste our time."""

import gzip
import json

import pytest

from tests.support.cli import invoke
from tests.support.kineto import PID, START_US, mark, span, text_of
from tests.support.sampling import counts
from tests.support.traces import built, events_of
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format import outline
from xbaton_xspace._format.devices import NO_DEVICE_EVENTS, has_device_events
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.wire import MemoryData, delimited_header
from xbaton_xspace._importing import trace_json
from xbaton_xspace._importing.chrome import reader as chrome

HOST_OP = span("aten::copy_", 0, 95)


@pytest.fixture
def imported(tmp_path):
    def read(events, **members):
        (path := tmp_path / "trace.json").write_text(text_of(events, **members))
        return built(chrome.read(path))

    return read


@pytest.mark.parametrize("category", ["mtia_ccp_events", "mlu_memcpy", "GCU_MEMSET"])
def test_another_vendors_device_work_is_read_as_a_devices(imported, category):
    space = imported([HOST_OP, span("matmul", 2, 40, category, pid=0, tid=1, stream=1)])
    assert [e.plane for e in events_of(space) if e.name == "matmul"] == ["/device:GPU:0"]
    assert list(space.warnings) == []


@pytest.mark.parametrize(
    "events",
    [
        [span("matmul", 2, 40, "npu_task", pid=0, tid=1, stream=1)],
        [
            span("matmul", 2, 40, "npu_task", pid=0, tid=1),
            {"ph": "M", "name": "process_labels", "pid": 0, "args": {"labels": "NPU 0"}},
        ],
    ],
)
def test_an_unknown_devices_events_are_warned_of(imported, events):
    unknown, no_events = imported([HOST_OP, *events]).warnings
    assert "1 event of an unknown kind of device on the host's plane (category npu_task)" in unknown
    assert no_events == NO_DEVICE_EVENTS


def test_another_tools_stream_is_not_taken_for_a_devices(imported):
    assert list(imported([span("read", 2, 40, "net", stream=1)]).warnings) == []


def test_the_hooks_trace_is_not_warned_of_a_gpu_that_its_job_does_not_use(imported):
    assert list(imported([HOST_OP], deviceProperties=[{"id": 0}]).warnings) == []


def test_a_devices_memory_counters_are_no_device_events(imported):
    memory = {"Device Type": 1, "Device Id": 0, "Total Allocated": 512}
    space = imported([HOST_OP, mark("i", "[memory]", 5, args=memory)])
    assert not has_device_events(read_outline(MemoryData(space.SerializeToString())))


@pytest.mark.parametrize("stream", ["stream 7", 7])
def test_flows_find_spans_whose_thread_is_written_as_a_string(imported, stream):
    flow = {"id": 1, "cat": "async", "name": "launch"}
    space = imported(
        [
            span("cudaLaunchKernel", 0, 20, "Runtime", tid=str(PID)),
            span("gemm", 30, 5, "Kernel", pid=0, tid="stream 7", device=0, stream=7),
            {"ph": "s", "pid": PID, "tid": PID, "ts": START_US, **flow},
            {"ph": "f", "bp": "e", "pid": 0, "tid": stream, "ts": START_US + 30, **flow},
        ]
    )
    assert [e.name for e in events_of(space) if "flow" in e.stats] == ["cudaLaunchKernel", "gemm"]


def test_rocprofs_json_is_refused_by_name(tmp_path):
    (path := tmp_path / "results.json").write_text('{"rocprofiler-sdk-tool": [{"agents": []}]}')
    with pytest.raises(TraceError, match="rocprofv3's own JSON format"):
        chrome.read(path)


def test_a_large_file_of_another_tool_is_not_said_to_hold_a_large_event(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_json, "MAX_CHARACTERS", 1000)
    (path := tmp_path / "results.json").write_text(json.dumps({"records": list(range(1000))}))
    with pytest.raises(TraceError, match="another format: its member 'records'"):
        chrome.read(path)


@pytest.mark.parametrize("command", ["analyze", "inspect", "merge"])
def test_a_small_gzip_of_a_million_planes_is_refused_unread(tmp_path, command):
    (path := tmp_path / "w0.xplane.pb.gz").write_bytes(gzip.compress(b"\n\0" * 10**6))
    output = ["-o", tmp_path / "out.xplane.pb"] if command == "merge" else []
    done = invoke(command, path, *output)
    assert done.returncode == 2
    assert "more than 500 times its size" in " ".join(done.stderr.split())


@pytest.mark.parametrize("what", ["planes and messages", "lines in one plane"])
@counts(1000, 200_000)
def test_more_planes_or_lines_than_any_trace_has_are_refused(monkeypatch, what, count):
    if count < 200_000:
        monkeypatch.setattr(outline, "_MAX_PLANES_AND_MESSAGES", count)
        monkeypatch.setattr(outline, "_MAX_LINES_IN_PLANE", count)
    lines = delimited_header(1, 2 * (count + 1)) + b"\x1a\0" * (count + 1)
    content = lines if "lines" in what else b"\n\0" * (count + 1)
    with pytest.raises(TraceError, match=f"more than {count:,} {what}"):
        read_outline(MemoryData(content))
