"""What XProf's own converter makes of merged files."""

from collections import defaultdict

import pytest

from tests.support.cli import invoke
from tests.support.traces import EPOCH_NS, load, make_trace, save, xprof_overview, xprof_rows


def merge_folder(folder):
    done = invoke("merge", folder, "-o", folder / "merged.xplane.pb")
    assert done.returncode == 0, done.stderr
    return done, sorted(folder.glob("merged*"))


def arrows(rows):
    """For each arrow, the sources that it touches."""
    touched = defaultdict(set)
    for row, events in rows.items():
        for event in events:
            if "bind_id" in event:
                touched[event["bind_id"]].add(row.rpartition("[")[2])
    return list(touched.values())


@pytest.mark.parametrize(
    ("prefix", "sources", "reason"),
    [
        ("/device:GPU:", 70, "at most 500 devices"),
        ("/device:TPU:", 70, "at most 500 devices"),
        ("/device:CUSTOM:", 26, "at most 200 custom planes"),
    ],
)
def test_past_xprofs_room_for_planes_the_merge_splits_and_every_plane_shows(
    tmp_path, prefix, sources, reason
):
    planes = ["/host:CPU", *(f"{prefix}{n}" for n in range(8))]
    for n in range(sources):
        # XProf keeps only 256 events of one picosecond, so they must not all start together.
        save(make_trace(EPOCH_NS + n, host=f"w{n}", planes=planes), tmp_path / f"w{n}.xplane.pb")
    done, parts = merge_folder(tmp_path)
    assert [part.name for part in parts] == ["merged-2.xplane.pb", "merged.xplane.pb"]
    assert "split by whole sources into 2 files" in done.stderr
    assert reason in done.stderr
    rows = {name: events for part in parts for name, events in xprof_rows(part).items()}
    assert {name: {event["name"] for event in events} for name, events in rows.items()} == {
        f"{plane} [w{n}]": {f"op of w{n}"} for n in range(sources) for plane in planes
    }
    assert "w0: is in merged.xplane.pb, not in this file" in load(parts[0]).warnings


def test_tpus_are_not_hidden_by_gpus(tmp_path):
    save(make_trace(planes=["/device:GPU:0"]), tmp_path / "a.xplane.pb")
    save(make_trace(planes=["/device:TPU:0"]), tmp_path / "b.xplane.pb")
    _, parts = merge_folder(tmp_path)
    assert {row for part in parts for row in xprof_rows(part)} == {
        "/device:GPU:0 [a]",
        "/device:TPU:0 [b]",
    }


def test_arrows_stay_for_one_source_and_never_join_two(tmp_path):
    trace = make_trace(planes=["/host:CPU", "/device:GPU:0"])
    save(trace, tmp_path / "a.xplane.pb")
    assert arrows(xprof_rows(merge_folder(tmp_path)[1][0])) == [{"a]"}] * 3
    save(trace, tmp_path / "b.xplane.pb")
    assert arrows(xprof_rows(merge_folder(tmp_path)[1][0])) == []


@pytest.mark.samples
def test_copies_of_a_real_gpu_trace_all_show(tmp_path, gpu_sample):
    copies = [tmp_path / f"w{n}.xplane.pb" for n in range(4)]
    for copy in copies:
        copy.write_bytes(gpu_sample.read_bytes())
    _, (merged,) = merge_folder(tmp_path)
    alone, rows = xprof_rows(copies[0]), xprof_rows(merged)
    assert set(rows) == {f"{row} [w{n}]" for row in alone for n in range(4)}
    for row, events in alone.items():
        # XProf derives these regions from the arrows.
        recorded = [
            (e["name"], e["ts"]) for e in events if e["name"] != "ThreadpoolListener::Region"
        ]
        for n in range(4):
            assert set(recorded) <= {(e["name"], e["ts"]) for e in rows[f"{row} [w{n}]"]}
    assert len(arrows(alone)) == 394
    assert arrows(rows) == []
    assert merged.stat().st_size < 0.7 * 4 * gpu_sample.stat().st_size  # Its programs stand once.
    assert xprof_overview(copies)["device_core_count"] == "32"
