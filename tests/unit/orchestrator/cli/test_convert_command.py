import gzip
import json
import shutil

import pytest
from google.protobuf import text_format
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from tests.support import dumps
from tests.support.cli import invoke
from tests.support.exports import view_of
from tests.support.kineto import START_NS, START_US, step, text_of
from tests.support.paths import RELEASED
from tests.support.traces import EPOCH_NS, events_of, load, make_trace, save
from xbaton_protos.step_stats_pb2 import RunMetadata
from xbaton_xspace._importing.recognition import as_xspaces

SESSION = RELEASED / "format-1"
KINETO = text_of(step(1, 0))


def run_metadata(*tasks):
    run = RunMetadata()
    for task in tasks:
        device = run.step_stats.dev_stats.add(device=f"/job:worker/task:{task}/device:CPU:0")
        device.node_stats.add(
            node_name="mm", all_start_micros=START_NS // 1000, all_end_rel_micros=9
        )
    return run


def sources_in(path):
    names = (plane.name.partition(" [")[2][:-1] for plane in load(path).planes if plane.lines)
    return list(dict.fromkeys(names))


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("content", "name"),
    [
        (KINETO.encode(), "gemm"),
        (json.dumps(step(1, 0)).encode(), "gemm"),
        (make_trace().SerializeToString(), "op of w0"),
        (run_metadata(0).SerializeToString(), "mm"),
        (text_format.MessageToBytes(run_metadata(0).step_stats), "mm"),
    ],
    ids=["kineto", "list", "xspace", "binary", "text"],
)
def test_formats_are_told_by_content_and_leave_no_copies(tmp_path, content, name, pack):
    write(tmp_path, {"trace.json": pack(content)})
    with as_xspaces(tmp_path / "trace.json", tmp_path) as sources:
        assert name in {event.name for event in events_of(load(sources["trace"]))}
    assert [path.name for path in tmp_path.iterdir()] == ["trace.json"]


def test_one_trace_becomes_a_plain_xspace_again_and_again_and_repairs_are_shown(tmp_path):
    write(tmp_path, {"w0.pt.trace.json": KINETO.replace("gemm", 'ge"mm')})
    for _ in range(2):
        done = invoke("convert", "w0.pt.trace.json", "-o", "out/w0.xplane.pb", cwd=tmp_path)
        assert done.stdout.startswith("out/w0.xplane.pb: 5 events")
    assert (done.returncode, "warning: repaired the JSON of 1 event" in done.stderr) == (0, True)
    planes = [plane.name for plane in load(tmp_path / "out/w0.xplane.pb").planes]
    assert planes == ["/host:CPU", "/device:GPU:1", "Task Environment"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["w0.xplane.pb"]


def test_ranks_with_different_bases_and_equal_ids_agree_in_time_and_do_not_mix(tmp_path):
    earlier_us = 7_889_238 * 10**6
    rebased = [event | {"ts": event["ts"] + earlier_us} for event in step(1, 0)]
    unix = [event | {"ts": event["ts"] + EPOCH_NS // 1000} for event in step(1, 0)]
    files = {
        "a.json": KINETO,
        "b.pt.trace.json.gz": gzip.compress(
            text_of(rebased, EPOCH_NS - earlier_us * 1000).encode()
        ),
        "c.json": json.dumps({"traceEvents": unix}),
    }
    write(tmp_path, files)
    for name in "all.xplane.pb", "all.json.gz", "all.pftrace":
        assert invoke("convert", tmp_path, "-o", tmp_path / name).returncode == 0
    kernels = [e for e in events_of(load(tmp_path / "all.xplane.pb")) if e.name == "gemm"]
    assert [(kernel.plane, kernel.start_ns) for kernel in kernels] == [
        (f"/device:GPU:1 [{name}]", EPOCH_NS + (START_US + 25) * 1000) for name in "abc"
    ]
    for view in map(view_of, [tmp_path / "all.json.gz", tmp_path / "all.pftrace"]):
        assert view.processes == ["a", "b", "c"]
        assert sorted(start[0] + end[0] for start, end in view.arrows.elements()) == sorted(
            ["aa", "bb", "cc"] * 2
        )


def test_a_folder_of_mixed_formats_is_merged_without_copies_or_bystanders(tmp_path):
    files = {
        "jax.xplane.pb": make_trace(START_NS).SerializeToString(),
        "jax.trace.json.gz": gzip.compress(KINETO.encode()),
        "perfetto_trace.json.gz": gzip.compress(KINETO.encode()),
        "torch": KINETO,
        "step1.pb": run_metadata(0, 1).SerializeToString(),
        "step2.pbtxt": str(run_metadata(1, 2)),
        "config.json": '{"layers": [1]}',
        "notes.txt": "nothing here",
    }
    write(tmp_path / "in", files)
    done = invoke("merge", "in", "-o", "m.xplane.pb", cwd=tmp_path)
    workers = ["worker-0", "step1-worker-1", "step2-worker-1", "worker-2"]
    assert sources_in(tmp_path / "m.xplane.pb") == ["jax", *workers, "torch"]
    assert done.stderr.count("is taken for a copy of an XSpace") == 2
    invoke("convert", "in", "--only", "worker-[02]", "-o", "m.xplane.pb", cwd=tmp_path)
    assert sources_in(tmp_path / "m.xplane.pb") == ["worker-0", "worker-2"]


def test_a_dump_is_read_once_whether_named_by_its_folder_or_by_all_its_files(tmp_path):
    for host in "w0", "w1":
        folder = dumps.write_dump(tmp_path / "dump", *dumps.steps(range(2)), host=host)
    save(make_trace(), tmp_path / "jax.xplane.pb")
    for paths in [folder], sorted(folder.iterdir()):
        invoke("merge", tmp_path / "jax.xplane.pb", *paths, "-o", tmp_path / "m.xplane.pb")
        assert sources_in(tmp_path / "m.xplane.pb") == ["jax", "w0", "w1"]
    invoke("convert", folder, "--only", "w1", "-o", tmp_path / "w1.pftrace")
    view = view_of(tmp_path / "w1.pftrace")
    assert (view.processes, [each.name for each in view.slices].count("log")) == (["w1"], 2)


def test_a_session_is_exported_once_with_its_faults_from_its_folder_or_its_merged_run(tmp_path):
    shutil.copytree(SESSION, tmp_path / "logs")
    run, merged_run = sorted((tmp_path / "logs/plugins/profile").iterdir())
    write(run, {"w0.pt.trace.json.gz": gzip.compress(KINETO.encode())})
    for path, status in (tmp_path / "logs", 3), (merged_run, 0):
        assert invoke("convert", path, "-o", run / "all.json").returncode == status
        view = view_of(run / "all.json")
        assert view.processes == ["w0", "w1"]
        assert any(text.startswith("error: ") for text in view.messages)
    invoke("merge", *sorted(run.glob("w*")), "-o", tmp_path / "m.xplane.pb")
    assert sources_in(tmp_path / "m.xplane.pb") == ["w0", "w1"]
    assert invoke("convert", run / "w1.xplane.pb", "-o", run / "session.json").returncode == 2


def test_a_trace_without_events_is_said_to_be_so(tmp_path):
    write(tmp_path, {"idle.json": text_of([])})
    for name in "out.xplane.pb", "out.pftrace":
        done = invoke("convert", "idle.json", "-o", name, cwd=tmp_path)
        assert done.stderr == "warning: it holds no events\n"


def test_a_damaged_import_is_named_and_may_be_skipped(tmp_path):
    write(tmp_path, {"a.json": KINETO, "b.pt.trace.json": "", "c.pt.trace.json": '{"schema": 1, "'})
    done = invoke("merge", tmp_path, "-o", tmp_path / "m.pftrace")
    assert "b.pt.trace.json: it is empty" in done.stderr
    assert "c.pt.trace.json: it is cut off before its first event" in done.stderr
    assert (done.returncode, len(list(tmp_path.iterdir()))) == (2, 3)
    assert invoke("merge", tmp_path, "-o", tmp_path / "m.pftrace", "--skip-bad").returncode == 3
    assert sum("left out" in text for text in view_of(tmp_path / "m.pftrace").messages) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.json -o a.json", "which is an input"),
        ("a.json -o b.json", "no earlier output"),
        ("a.json -o out.csv", "names no format; end it in .xplane.pb for XProf"),
        ("config.json -o out.json", "config.json: it is JSON, but not a trace"),
        ("made.pftrace -o out.json", "made.pftrace: it is a Perfetto trace"),
        ("cut.xplane.pb -o out.pftrace", "cut.xplane.pb: it is cut off"),
    ],
)
def test_mistakes_lose_nothing(tmp_path, arguments, cause):
    files = {"a.json": KINETO.encode(), "b.json": KINETO.encode(), "config.json": b"{}"}
    files["cut.xplane.pb"] = make_trace().SerializeToString()[:50]
    files["made.pftrace"] = Trace(packet=[{"trusted_packet_sequence_id": 1}]).SerializeToString()
    write(tmp_path, files)
    done = invoke("convert", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files
