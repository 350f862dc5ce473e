import gzip
import json
import os

import pytest

from tests.support.cli import invoke
from tests.support.traces import EPOCH_NS, environment_of, load, make_trace, save, timeline
from xbaton_protos.xplane_pb2 import XSpace

GOOD = make_trace(events=300).SerializeToString()
BAD_FILES = {
    "empty.xplane.pb": (b"", "it is empty"),
    "cut.xplane.pb": (GOOD[: len(GOOD) // 2], "it is cut off"),
    "crlf.xplane.pb": (GOOD.replace(b"\n", b"\r\n"), "text mode"),
    "replaced.xplane.pb": (GOOD.decode(errors="replace").encode(), "text mode"),
    "powershell.xplane.pb": (GOOD.decode("latin-1").encode("utf-16"), "text mode"),
    "recoded.xplane.pb": (GOOD.decode("latin-1").encode(), "text mode"),
    "new.xplane.riegeli": (b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f" + bytes(56), "Riegeli"),
    "lfs.xplane.pb": (b"version https://git-lfs.github.com/spec/v1\nsize 5\n", "Git LFS"),
    "page.xplane.pb": (b"<html><body>404 Not Found</body></html>", "it is text"),
    "zeros.xplane.pb": (bytes(500), "not an XSpace"),
    "cut.xplane.pb.gz": (gzip.compress(GOOD)[:-20], "gzip data is cut off"),
}


def sources_in(path):
    return [plane.name.partition(" [")[2][:-1] for plane in load(path).planes if plane.lines]


@pytest.fixture
def mixed(tmp_path):
    files = {"good.xplane.pb": GOOD, **{name: content for name, (content, _) in BAD_FILES.items()}}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    return files


def test_every_bad_file_is_refused_by_name_and_cause_and_nothing_changes(tmp_path, mixed):
    done = invoke("merge", tmp_path, "-o", tmp_path / "merged.xplane.pb")
    assert done.returncode == 2
    for name, (_, cause) in BAD_FILES.items():
        (line,) = [line for line in done.stderr.splitlines() if f"/{name}: " in line]
        assert cause in line
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == mixed


def test_skipping_bad_files_is_partial_and_the_merged_file_says_so(tmp_path, mixed):
    done = invoke("merge", tmp_path, "-o", tmp_path / "merged.xplane.pb", "--skip-bad")
    assert done.returncode == 3
    assert sources_in(tmp_path / "merged.xplane.pb") == ["good"]
    assert len(load(tmp_path / "merged.xplane.pb").errors) == len(BAD_FILES)


def test_a_gzipped_trace_is_read_whatever_its_name(tmp_path):
    (tmp_path / "w0.xplane.pb").write_bytes(gzip.compress(GOOD))
    assert invoke("merge", "w0.xplane.pb", "-o", "m.xplane.pb", cwd=tmp_path).returncode == 0
    assert timeline(load(tmp_path / "m.xplane.pb")) == timeline(XSpace.FromString(GOOD), " [w0]")
    assert (
        json.loads(invoke("inspect", tmp_path / "w0.xplane.pb", "--json").stdout)["events"] == 300
    )


def test_stock_files_are_aligned_by_their_start_times_and_called_unmeasured(tmp_path):
    for name, late_ns in ("w10", 5000), ("w9", 0):
        save(make_trace(EPOCH_NS + late_ns, host=name), tmp_path / f"{name}.xplane.pb")
    done = invoke("merge", tmp_path, "-o", tmp_path / "merged.xplane.pb")
    merged = load(tmp_path / "merged.xplane.pb")
    assert "w9, w10: its clock is unmeasured" in done.stderr
    assert [(p.name, p.lines[0].timestamp_ns) for p in merged.planes if p.lines] == [
        ("/host:CPU [w9]", 1000),
        ("/host:CPU [w10]", 6000),
    ]
    assert merged.hostnames == ["w9", "w10"]
    assert environment_of(merged)["profile_start_time"] == EPOCH_NS


def test_merging_again_in_one_folder_does_not_read_the_earlier_output(tmp_path):
    for name in "ab":
        save(make_trace(), tmp_path / f"{name}.xplane.pb")
    invoke("merge", tmp_path, "-o", tmp_path / "merged.xplane.pb")
    first = (tmp_path / "merged.xplane.pb").read_bytes()
    for inputs, output in (
        ([tmp_path], "merged"),
        (sorted(tmp_path.iterdir()), "merged"),
        ([tmp_path], "other"),
    ):
        assert invoke("merge", *inputs, "-o", tmp_path / f"{output}.xplane.pb").returncode == 0
        assert (tmp_path / f"{output}.xplane.pb").read_bytes() == first
    done = invoke("merge", tmp_path / "merged.xplane.pb", "-o", tmp_path / "again.xplane.pb")
    assert (done.returncode, "already a merged file" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("skew_ns", "pack"), [(10**6, bytes), (2_500_000_000, bytes), (0, gzip.compress)]
)
def test_a_log_folder_gives_its_newest_capture_even_when_hosts_saved_seconds_apart(
    tmp_path, skew_ns, pack
):
    for name, start_ns in {
        "2026_01_01_10_00_07/w1": EPOCH_NS + skew_ns,
        "2026_01_01_10_00_01/w0": EPOCH_NS,
        "2026_01_01_09_59_30/w0": EPOCH_NS - 31 * 10**9,
        "2026_01_01_09_00_00/old": EPOCH_NS - 3600 * 10**9,
    }.items():
        path = save(make_trace(start_ns), tmp_path / f"plugins/profile/{name}.xplane.pb")
        path.write_bytes(pack(path.read_bytes()))
    done = invoke("merge", tmp_path, "-o", tmp_path / "merged.xplane.pb")
    assert sources_in(tmp_path / "merged.xplane.pb") == ["w0", "w1"]
    assert "2 older runs" in done.stderr


def test_only_an_earlier_merge_or_a_file_of_no_interest_is_replaced(tmp_path):
    trace = save(make_trace(), tmp_path / "a.xplane.pb")
    (tmp_path / "packed.xplane.pb").write_bytes(gzip.compress(GOOD))
    (tmp_path / "session.json").write_text("{}")
    os.mkfifo(tmp_path / "pipe")
    for name in "packed.xplane.pb", "session.json", "pipe", "new.xplane.pb.gz":
        assert invoke("merge", trace, "-o", tmp_path / name).returncode == 2
    assert (tmp_path / "pipe").is_fifo()


def test_files_of_one_name_get_a_track_each_and_a_repeat_is_dropped(tmp_path):
    paths = [save(make_trace(), tmp_path / folder / "host.xplane.pb") for folder in "ab"]
    done = invoke("merge", *paths, paths[0], "-o", tmp_path / "merged.xplane.pb")
    assert sources_in(tmp_path / "merged.xplane.pb") == ["host", "host-2"]
    assert "given twice" in done.stderr


def test_a_traces_own_messages_and_missing_devices_are_shown_with_the_host(tmp_path):
    dropped = make_trace(planes=["/host:CPU", "/device:GPU:0"])
    dropped.warnings.append("1200 events were dropped")
    dropped.errors.append("CUPTI buffer overflow")
    save(dropped, tmp_path / "w0.xplane.pb")
    save(make_trace(), tmp_path / "w1.xplane.pb")
    done = invoke("merge", tmp_path, "-o", tmp_path / "merged.xplane.pb")
    merged = load(tmp_path / "merged.xplane.pb")
    assert merged.errors == ["w0: CUPTI buffer overflow"]
    for shown in done.stderr, "\n".join(merged.warnings):
        assert "w0: 1200 events were dropped" in shown
        assert "w1: has no device events" in shown


def test_only_some_sources_can_be_merged(tmp_path):
    for n in range(3):
        save(make_trace(), tmp_path / f"w{n}.xplane.pb")
    invoke("merge", tmp_path, "--only", "w[02]", "-o", tmp_path / "merged.xplane.pb")
    assert sources_in(tmp_path / "merged.xplane.pb") == ["w0", "w2"]
    done = invoke("merge", tmp_path, "--only", "w0,x*", "-o", tmp_path / "merged.xplane.pb")
    assert (done.returncode, done.stderr) == (2, "error: --only: 'x*' matches no source\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.xplane.pb b.xplane.pb -o a.xplane.pb", "would replace this"),
        ("a.xplane.pb -o b.xplane.pb", "would replace this"),
        ("a.xplane.pb -o .", "is a folder"),
        ("a.xplane.pb -o s3://bucket/m.xplane.pb", "cannot save to s3://"),
        ("a.xplane.pb c.xplane.pb -o m.xplane.pb", "c.xplane.pb: it cannot be read (No such file"),
    ],
)
def test_mistaken_arguments_lose_nothing(tmp_path, arguments, cause):
    before = {save(make_trace(), tmp_path / f"{name}.xplane.pb") for name in "ab"}
    done = invoke("merge", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert set(tmp_path.iterdir()) == before
    assert all(load(path) == make_trace() for path in before)


def test_inspect_summarises_a_trace_and_keeps_its_text_harmless(tmp_path):
    space = make_trace(planes=["/host:CPU", "[bold]\x1b[2Jplane"], events=1234)
    path = save(space, tmp_path / "w0.xplane.pb")
    summary = json.loads(invoke("inspect", path, "--json").stdout)
    assert (summary["events"], summary["start_ns"], summary["hostnames"]) == (
        2468,
        EPOCH_NS,
        ["w0"],
    )
    shown = invoke("inspect", tmp_path).stdout
    assert "[bold] [2Jplane" in shown
    assert "1,234" in shown
    assert "unmeasured" in shown
    path.write_bytes(GOOD[:100])
    done = invoke("inspect", path)
    assert (done.returncode, f"{path}: it is cut off" in done.stderr) == (2, True)


def test_a_flood_of_warnings_is_cut_short_on_the_terminal_only(tmp_path):
    space = make_trace()
    space.warnings.extend(f"problem {n}" for n in range(50))
    path = save(space, tmp_path / "w0.xplane.pb")
    assert "problem 19\nwarning: and 30 more" in invoke("inspect", path).stdout
    assert len(json.loads(invoke("inspect", path, "--json").stdout)["warnings"]) == 50
