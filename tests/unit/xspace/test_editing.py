"""The slower merge: cutting, dropping short events, and keeping arrows."""

import random
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from tests.support.exports import view_of
from tests.support.processes import XBATON, xbaton
from tests.support.traces import (
    EPOCH_NS,
    events_of,
    load,
    make_trace,
    save,
    timeline,
    xprof_rows,
)
from xbaton_protos.xplane_pb2 import XLine, XSpace
from xbaton_xspace._format.builder import TraceBuilder, step_stats
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.wire import MemoryData, delimited_header
from xbaton_xspace._merge.crowding import estimate_events
from xbaton_xspace._merge.editing.edits import Drift, Edits
from xbaton_xspace._merge.merge import Input, Settings, merge

US = 1000


def run(command, *arguments, output):
    done = xbaton(command, *arguments, "-o", output)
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
    refused = xbaton("convert", merged, "--keep-arrows", "-o", export)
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
    done = xbaton("merge", assorted, *flags.split(), "-o", tmp_path / "out.xplane.pb")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert list(tmp_path.iterdir()) == [assorted]


def test_a_damaged_event_is_blamed_on_its_file_and_can_be_skipped(tmp_path, assorted):
    good = make_trace().SerializeToString()
    stat = b"\x22\x04\x08\x01\x18\x01"
    assert stat in good
    (assorted / "c.xplane.pb").write_bytes(good.replace(stat, b"\x22\x04\x08\x01\x18\x81"))
    words = "merge", assorted, "--keep-arrows", "-o", tmp_path / "out.xplane.pb"
    refused, skipped = xbaton(*words), xbaton(*words, "--skip-bad")
    assert (refused.returncode, skipped.returncode) == (2, 3)
    assert "c.xplane.pb: it is damaged" in refused.stderr
    assert "2 sources" in skipped.stdout


def long_trace(seed, start_ns, events):
    """A line of many windows, with aggregated events and a header field after the events."""
    rng, space = random.Random(seed), make_trace(start_ns, events=0)
    line = space.planes[0].lines[0]
    line.display_name = "main"
    for index in range(events):
        duration_ps = rng.choice([0, rng.randrange(4 * 10**6)])
        event = line.events.add(metadata_id=1, offset_ps=index * 10**6, duration_ps=duration_ps)
        event.stats.add(metadata_id=2, str_value="x" * rng.randrange(80))
        if index % 997 == 0:
            event.num_occurrences = 3
    return space


def test_long_lines_in_several_processes_match_the_slow_and_obvious_way(tmp_path):
    spaces = {f"w{n}": long_trace(n, EPOCH_NS + n * 777, 40_000) for n in range(2)}
    inputs = [Input(save(s, tmp_path / f"{name}.xplane.pb"), name) for name, s in spaces.items()]
    output = tmp_path / "merged.xplane.pb"
    merged = merge(inputs, output, settings=Settings(edits=Edits(5_000 * US, 31_000 * US, 2 * US)))
    expected = Counter()
    for n, (name, space) in enumerate(spaces.items()):
        line, kept, short = space.planes[0].lines[0], [], 0
        for event in line.events:
            start_ps = (n * 777 + line.timestamp_ns) * 1000 + event.offset_ps
            is_inside = start_ps < 31 * 10**9 and (
                start_ps >= 5 * 10**9 or start_ps + event.duration_ps > 5 * 10**9
            )
            if event.num_occurrences or (is_inside and not 0 < event.duration_ps < 2 * 10**6):
                kept.append(event)
            else:
                short += is_inside
        line.CopyFrom(XLine(name=line.name, timestamp_ns=line.timestamp_ns, events=kept))
        expected += timeline(space, f" [{name}]")
        said = f"{name}: removed {short:,} of its 40,000 events for lasting under 2 µs"
        assert said in merged.messages.warnings
    result = load(output)
    assert timeline(result) == expected
    assert [(line.id, line.display_name) for line in result.planes[0].lines] == [(1, "main")]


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
    settings = Settings(edits=Edits(correct_drift=True))
    merge([Input(source, "w", drift=drift)], output, settings=settings)
    for event, (start_ns, duration_ns) in zip(events_of(load(output)), truths_ns, strict=True):
        assert max(abs(event.start_ns - start_ns), abs(event.duration_ns - duration_ns)) <= 1
    ends_ps = [e.offset_ps + e.duration_ps for e in load(output).planes[0].lines[0].events]
    assert ends_ps[::2] == ends_ps[1::2]


def drawn(path, source=None):
    """What XProf draws of one source: its events, and the events that each arrow joins."""
    events, arrows, sources = Counter(), defaultdict(list), defaultdict(set)
    for row, found in xprof_rows(path).items():
        plane, _, owner = row.removesuffix("]").partition(" [")
        for event in found:
            if "bind_id" in event:
                sources[event["bind_id"]].add(owner)
            if owner == (source or ""):
                events[plane, event["name"], event.get("dur")] += 1
                if "bind_id" in event:
                    arrows[event["bind_id"]].append((plane, event["name"], event.get("dur", 0)))
    assert all(len(owners) == 1 for owners in sources.values())
    return events, Counter(tuple(sorted(ends)) for ends in arrows.values())


def assert_xprof_draws_each_as_if_alone(sources, merged):
    for source in sources:
        events, arrows = drawn(source)
        assert sum(count for ends, count in arrows.items() if len(ends) > 1) > 1
        found_events, found_arrows = drawn(merged, source.name.removesuffix(".xplane.pb"))
        assert not (found_events - events) + (events - found_events)
        assert not (found_arrows - arrows) + (arrows - found_arrows)


def test_every_kind_of_link_joins_only_its_own_source(tmp_path):
    trace = TraceBuilder()
    host, device = trace.plane().line("main"), trace.plane("/device:GPU:0").line("stream")
    for n, (out, into) in enumerate(
        [
            ({"correlation_id": 2**63 + 1}, {"correlation_id": 2**63 + 1}),
            ({"correlation_id": 1}, {"correlation_id": 1}),
            ({"correlation_id": 2}, {"correlation_id": 2}),
            ({"_pt": 0, "_p": -5}, {"_ct": 0, "_c": -5}),
            ({"_pt": 0, "_p": 0}, {"_ct": 0, "_c": 0}),
            ({"flow": 9 << 2 | 2}, {"flow": 9 << 2 | 1}),
        ]
    ):
        host.add(f"from {n}", EPOCH_NS + n * 10 * US, US, out)
        device.add(f"to {n}", EPOCH_NS + n * 10 * US + 5 * US, US, into)
    host.add("step", EPOCH_NS, 100 * US, step_stats(1))
    sources = [tmp_path / f"w{n}.xplane.pb" for n in range(3)]
    with sources[0].open("wb") as file:
        trace.write(file)
    for copy in sources[1:]:
        copy.write_bytes(sources[0].read_bytes())
    run("merge", *sources, "--keep-arrows", output=tmp_path / "merged.xplane.pb")
    events, arrows = drawn(sources[0])
    assert len(arrows) == 6
    assert any(plane == "/device:GPU:0" and "step" in name for plane, name, _ in events)
    assert_xprof_draws_each_as_if_alone(sources, tmp_path / "merged.xplane.pb")


def test_an_arrow_that_lost_an_end_joins_nothing(tmp_path):
    space = make_trace(planes=["/host:CPU", "/device:GPU:0"])
    for n, launch in enumerate(space.planes[0].lines[0].events):
        launch.duration_ps = 10**6 if n else 10**3
        space.planes[1].lines[0].events[n].offset_ps += 2 * 10**6
    sources = [save(space, tmp_path / f"w{n}.xplane.pb") for n in range(2)]
    for name in "merged.xplane.pb", "merged.pftrace", "merged.json":
        run("merge", *sources, "--min-duration", "1us", output=tmp_path / name)
    arrows = drawn(tmp_path / "merged.xplane.pb", "w1")[1]
    assert {len(ends): count for ends, count in arrows.items()} == {1: 1, 2: 2}
    for name in "merged.pftrace", "merged.json":
        ends = (("w0", "op of w0"),) * 2, (("w1", "op of w0"),) * 2
        assert view_of(tmp_path / name).arrows == dict.fromkeys(ends, 2)


def test_real_jax_traces_get_their_arrows_back(cluster, jobs, tmp_path):
    result = cluster.capture(*jobs[:2], duration="500ms")
    sources = [result.root / host["sources"][0]["file"] for host in result.hosts]
    run("merge", result.root, "--keep-arrows", output=tmp_path / "merged.xplane.pb")
    assert_xprof_draws_each_as_if_alone(sources, tmp_path / "merged.xplane.pb")


@pytest.mark.samples
@pytest.mark.parametrize("sample", ["jax-8-gpus.xplane.pb", "kineto-rank0.json.gz"])
def test_real_gpu_traces_keep_their_arrows_in_every_viewer(tmp_path, gpu_sample, sample):
    copies = [tmp_path / f"w{n}.xplane.pb" for n in range(2)]
    run("convert", gpu_sample.with_name(sample), output=copies[0])
    copies[1].write_bytes(copies[0].read_bytes())
    run("merge", *copies, "--keep-arrows", output=tmp_path / "merged.xplane.pb")
    assert_xprof_draws_each_as_if_alone(copies, tmp_path / "merged.xplane.pb")
    for ending in ".pftrace", ".json.gz":
        run("merge", *copies, output=(fast := tmp_path / f"fast{ending}"))
        run("merge", *copies, "--keep-arrows", output=(slow := tmp_path / f"slow{ending}"))
        arrows = view_of(slow).arrows
        assert arrows == view_of(fast).arrows
        assert {(start[0], end[0]) for start, end in arrows} == {("w0", "w0"), ("w1", "w1")}


def with_three_million_tiny_events(space):
    for event in space.planes[0].lines[0].events:
        event.duration_ps = 10**7
    tiny = [{"metadata_id": 1, "offset_ps": n * 10**6, "duration_ps": 10**5} for n in range(10_000)]
    line = XLine(events=tiny).SerializeToString() * 300
    plane = space.planes.pop(0).SerializeToString() + delimited_header(3, len(line)) + line
    return delimited_header(1, len(plane)) + plane + space.SerializeToString()


def test_a_capture_of_millions_of_events_names_the_remedy(cluster, fake):
    hosts = [fake(host=f"w{n}", alter=with_three_million_tiny_events) for n in range(2)]
    result = cluster.capture(*hosts)
    assert result.status == 0
    (note,) = result.manifest["notes"]
    assert note.startswith("merged.xplane.pb holds about 6 million events")
    assert "--min-duration" in note


def test_millions_of_tiny_events_get_a_warning_whose_remedy_works(tmp_path):
    content = with_three_million_tiny_events(make_trace(events=3))
    sources, output = [tmp_path / f"w{n}.xplane.pb" for n in range(2)], tmp_path / "m.xplane.pb"
    for source in sources:
        source.write_bytes(content)
    assert "million" not in run("merge", sources[0], output=output).stderr
    warning = "m.xplane.pb holds about 6 million events"
    command = [sys.executable, "-X", "importtime", XBATON, "merge", *sources, "-o", output]
    fast = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert (warning in fast, "--min-duration 10us" in fast, "numpy" in fast) == (True, True, False)
    assert warning.encode() in output.read_bytes()[-4096:]
    slow = run("merge", *sources, "--min-duration", "10us", output=output).stderr
    assert "w0, w1: removed 3,000,000 of its 3,000,003 events for lasting under 10 µs" in slow
    assert "million" not in slow
    assert len(events_of(load(output))) == 6


@pytest.mark.parametrize(("lines", "events"), [(1, 100_000), (2000, 50), (1, 100)])
def test_the_number_of_events_is_estimated_whatever_the_lines_are_like(lines, events):
    plane = make_trace(events=events).planes[0]
    plane.lines.extend([plane.lines[0]] * (lines - 1))
    data = MemoryData(XSpace(planes=[plane]).SerializeToString())
    estimate = estimate_events(data, read_outline(data).planes)
    assert estimate == pytest.approx(lines * events, rel=0.25)
