"""Traces that are large enough for worker processes, for warnings, or to be split."""

import mmap
import os
import random
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.cli import invoke
from tests.support.kineto import step, text_of
from tests.support.processes import XBATON, xbaton
from tests.support.simulation import simulate, slow
from tests.support.traces import EPOCH_NS, events_of, load, make_trace, save, timeline
from xbaton._traces import imports
from xbaton._traces.analysing import analyse_paths
from xbaton_protos.xplane_pb2 import XLine, XSpace
from xbaton_xspace._analysis.reduce import sources
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES, delimited_header
from xbaton_xspace._importing import workload
from xbaton_xspace._importing.recognition import Format
from xbaton_xspace._merge.editing.edits import Edits
from xbaton_xspace._merge.merge import MergeInput, MergeSettings, merge
from xbaton_xspace._workers import in_processes

US = 1000


def run(command, *arguments, output):
    done = xbaton(command, *arguments, "-o", output)
    assert done.returncode == 0, done.stderr
    return done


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
    inputs = [
        MergeInput(save(s, tmp_path / f"{name}.xplane.pb"), name) for name, s in spaces.items()
    ]
    output = tmp_path / "merged.xplane.pb"
    merged = merge(
        inputs, output, settings=MergeSettings(edits=Edits(5_000 * US, 31_000 * US, 2 * US))
    )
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


def test_workers_find_what_one_process_does(tmp_path, monkeypatch):
    alone, _ = analyse_paths(paths := simulate(tmp_path, extra=slow(1, 30)))
    monkeypatch.setattr(sources, "_PARALLEL_BYTES", 0)
    assert analyse_paths(paths)[0] == alone


@pytest.mark.filterwarnings("ignore:.*fork")  # Other tests leave threads; the command has none.
def test_imports_in_several_processes_give_the_same_files_and_refusals(tmp_path, monkeypatch):
    (tmp_path / "good.json").write_text(text_of(step(1, 0)))
    (tmp_path / "bad.json").write_text("{}")
    formats = dict.fromkeys([tmp_path / "good.json", tmp_path / "bad.json"], Format.JSON)
    results = []
    for slow_bytes in 0, 10**9:
        monkeypatch.setattr(workload, "_SLOW_BYTES", slow_bytes)
        (scratch := tmp_path / str(slow_bytes)).mkdir()
        good, bad = imports.import_all(formats, scratch).values()
        assert isinstance(bad, TraceError)
        results.append((good["good"].read_bytes(), str(bad)))
    assert results[0] == results[1]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core starts no workers")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_that_dies_gives_the_callers_error():
    with pytest.raises(TraceError, match="it was killed"):
        in_processes(os._exit, [(1,), (1,)], 2, if_killed="it was killed", error_type=TraceError)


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
    alone = invoke("merge", sources[0], "-o", output)
    assert (alone.returncode, "million" in alone.stderr) == (0, False)
    warning = "m.xplane.pb holds about 6 million events"
    command = [sys.executable, "-X", "importtime", XBATON, "merge", *sources, "-o", output]
    fast = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert (warning in fast, "--min-duration 10us" in fast, "numpy" in fast) == (True, True, False)
    assert warning.encode() in output.read_bytes()[-4096:]
    slow = run("merge", *sources, "--min-duration", "10us", output=output).stderr
    assert "w0, w1: removed 3,000,000 of its 3,000,003 events for lasting under 10 µs" in slow
    assert "million" not in slow
    assert len(events_of(load(output))) == 6


def count_events(path):
    """Parse the whole file with protobuf, from a mapping, which saves a copy of gigabytes."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        space = XSpace.FromString(memoryview(mapped))
    return sum(len(line.events) for plane in space.planes for line in plane.lines)


@pytest.mark.heavy
def test_over_two_gibibytes_is_split_into_parts_that_protobuf_parses(tmp_path):
    line = XLine(name="thread")
    line.events.add(metadata_id=1, offset_ps=1).stats.add(bytes_value=bytes(100_000))
    event = XLine(events=line.events).SerializeToString()
    line_header = delimited_header(3, len(event) * 7500)
    with (tmp_path / "w0.xplane.pb").open("wb") as file:
        file.write(delimited_header(1, len(line_header) + len(event) * 7500) + line_header)
        for _ in range(7500):  # An event ends in its zeros, which can be a hole in the file.
            file.write(event[:-100_000])
            file.seek(100_000, os.SEEK_CUR)
        file.truncate()
    for name in "w1", "w2":
        (tmp_path / f"{name}.xplane.pb").hardlink_to(tmp_path / "w0.xplane.pb")
    done = xbaton("merge", tmp_path, "-o", tmp_path / "merged.xplane.pb")
    assert "2 files: a protobuf message ends at 2 GiB" in done.stderr
    events = []
    for part in tmp_path / "merged.xplane.pb", tmp_path / "merged-2.xplane.pb":
        assert part.stat().st_size <= MAX_MESSAGE_BYTES
        events.append(count_events(part))
    assert events == [15_000, 7500]
    for path in tmp_path.iterdir():
        path.unlink()
