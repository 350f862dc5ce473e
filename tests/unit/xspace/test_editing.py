"""Editing events during a merge: cutting, dropping short events, and removing drift."""

import pytest

from tests.support.cli import invoke
from tests.support.exports import view_of
from tests.support.traces import EPOCH_NS, events_of, load, make_trace, save
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._format.builder import TraceBuilder, step_stats
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.wire import MemoryData
from xbaton_xspace._merge.editing.edits import Drift, Edits
from xbaton_xspace._merge.event_count import estimate_events
from xbaton_xspace._merge.merge import MergeInput, MergeSettings, merge

US = 1000


def run(command, *arguments, output):
    done = invoke(command, *arguments, "-o", output)
    assert done.returncode == 0, done.stderr
    return done


def names_in(path):
    return {event.name for event in events_of(load(path))}


@pytest.fixture
def assorted(tmp_path):
    """Two sources, of which `b` starts 50 µs after `a`."""
    for source, start_ns in ("a", EPOCH_NS), ("b", EPOCH_NS + 50 * US):
        trace = TraceBuilder()
        trace.window_ns = start_ns, EPOCH_NS + 1000 * US
        for name, at_us, duration_us, stats in [
            ("ends at the start", 60, 40, None),
            ("crosses the start", 90, 20, None),
            ("covers all", 60, 900, None),
            ("instant at the start", 100, 0, None),
            ("tiny", 120, 9, None),
            ("tiny step", 130, 1, step_stats(7)),
            ("just long enough", 140, 10, None),
            ("crosses the end", 195, 20, None),
            ("begins at the end", 200, 20, None),
        ]:
            trace.plane().line(name).add(name, EPOCH_NS + at_us * US, duration_us * US, stats)
        trace.plane().count("counter inside", EPOCH_NS + 150 * US, 1)
        trace.plane().count("counter outside", EPOCH_NS + 250 * US, 1)
        (folder := tmp_path / "in").mkdir(exist_ok=True)
        with (folder / f"{source}.xplane.pb").open("wb") as file:
            trace.write(file)
    return folder


def test_a_cut_counts_from_the_timelines_start_and_keeps_straddling_events_whole(
    tmp_path, assorted
):
    whole, cut = tmp_path / "whole.xplane.pb", tmp_path / "cut.xplane.pb"
    run("merge", assorted, output=whole)
    done = run("merge", assorted, "--from", "100us", "--to", "0.2ms", output=cut)
    gone = {"ends at the start", "begins at the end", "counter outside"}
    assert events_of(load(cut)) == [e for e in events_of(load(whole)) if e.name not in gone]
    said = "cut to 100 µs to 200 µs: removed 3 of its 11 events, and kept whole 3 partly outside"
    assert f"each of a, b: {said}" in done.stderr
    assert {f"a: {said}", f"b: {said}"} <= set(load(cut).warnings)
    assert {path.name for path in tmp_path.iterdir()} == {"in", whole.name, cut.name}


@pytest.mark.parametrize("command", ["merge", "convert"])
def test_short_events_go_and_are_counted_but_steps_counters_and_instants_stay(
    tmp_path, assorted, command
):
    source, output = assorted / "a.xplane.pb", tmp_path / "out.xplane.pb"
    done = run(command, source, "--min-duration", "10us", output=output)
    assert names_in(source) - names_in(output) == {"tiny"}
    said = "removed 1 of its 11 events for lasting under 10 µs"
    assert said in done.stderr
    assert any(said in warning for warning in load(output).warnings)


def test_a_merged_file_can_be_cut_and_an_export_says_so(tmp_path, assorted):
    merged, export = tmp_path / "merged.xplane.pb", tmp_path / "cut.pftrace"
    run("merge", assorted, output=merged)
    run("convert", merged, "--from", "300us", output=export)
    view = view_of(export)
    assert [(s.process, s.name) for s in view.slices] == [("a", "covers all"), ("b", "covers all")]
    assert any("cut to 300 µs to the end: removed 20 of its 22" in each for each in view.messages)
    refused = invoke("convert", merged, "--keep-arrows", "-o", export)
    assert (refused.returncode, "it is merged already" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--from 2s", "no events from 2 s to the end; times count from the timeline's start"),
        ("--from 99999999999999999999d", "its last event ends at 960 µs"),
        ("--from 2ms --to 1ms", "--to must be later than --from"),
        ("--to 0", "--to must be later than --from"),
        ("--min-duration 10", "write it like 10us"),
        ("--from -1s", "write it like 10us"),
        ("--correct-drift", "it is not from a session"),
    ],
)
def test_what_cannot_be_done_is_refused_and_nothing_is_written(tmp_path, assorted, flags, cause):
    done = invoke("merge", assorted, *flags.split(), "-o", tmp_path / "out.xplane.pb")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert list(tmp_path.iterdir()) == [assorted]


def test_a_damaged_event_is_blamed_on_its_file_and_can_be_skipped(tmp_path, assorted):
    good = make_trace().SerializeToString()
    stat = b"\x22\x04\x08\x01\x18\x01"
    assert stat in good
    (assorted / "c.xplane.pb").write_bytes(good.replace(stat, b"\x22\x04\x08\x01\x18\x81"))
    words = "merge", assorted, "--keep-arrows", "-o", tmp_path / "out.xplane.pb"
    refused, skipped = invoke(*words), invoke(*words, "--skip-bad")
    assert (refused.returncode, skipped.returncode) == (2, 3)
    assert "c.xplane.pb: it is damaged" in refused.stderr
    assert "2 sources" in skipped.stdout


def test_drift_is_removed_from_starts_and_ends_alike_and_nesting_survives(tmp_path):
    drift = Drift(EPOCH_NS - 10**9, ahead_ns=-70_000, rate=400e-6, bound_ns=1000)
    space, truths_ns = make_trace(events=0), []
    line = space.planes[0].lines[0]

    def offset_ps(true_ns):
        recorded_ps = (true_ns + drift.ahead_ns) * 1000 + (true_ns - drift.at_ns) * 4 // 10
        return recorded_ps - (EPOCH_NS + line.timestamp_ns) * 1000

    for second in range(0, 3600, 7):
        start_ns, end_ns = EPOCH_NS + second * 10**9, EPOCH_NS + (second + 5) * 10**9
        for inner_ns in start_ns, start_ns + 12_345 + second:
            start_ps = offset_ps(inner_ns)
            line.events.add(offset_ps=start_ps, duration_ps=offset_ps(end_ns) - start_ps)
            truths_ns.append((inner_ns, end_ns - inner_ns))
    source, output = save(space, tmp_path / "w.xplane.pb"), tmp_path / "merged.xplane.pb"
    settings = MergeSettings(edits=Edits(correct_drift=True))
    merge([MergeInput(source, "w", drift=drift)], output, settings=settings)
    for event, (start_ns, duration_ns) in zip(events_of(load(output)), truths_ns, strict=True):
        assert max(abs(event.start_ns - start_ns), abs(event.duration_ns - duration_ns)) <= 1
    ends_ps = [e.offset_ps + e.duration_ps for e in load(output).planes[0].lines[0].events]
    assert ends_ps[::2] == ends_ps[1::2]


@pytest.mark.parametrize(("lines", "events"), [(1, 100_000), (2000, 50), (1, 100)])
def test_the_number_of_events_is_estimated_whatever_the_lines_are_like(lines, events):
    plane = make_trace(events=events).planes[0]
    plane.lines.extend([plane.lines[0]] * (lines - 1))
    data = MemoryData(XSpace(planes=[plane]).SerializeToString())
    estimate = estimate_events(data, read_outline(data).planes)
    assert estimate == pytest.approx(lines * events, rel=0.25)
