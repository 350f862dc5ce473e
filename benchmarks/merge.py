"""Merging beside `cat`, and the slower merge: python -m benchmarks.merge [MEGABYTES]..."""

import os
import resource
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import report, run_timed, sized
from tests.support.processes import XBATON
from tests.support.traces import EPOCH_NS, make_trace, save
from xbaton_protos.xplane_pb2 import XLine, XPlane, XSpace
from xbaton_xspace._format.wire import delimited_header

MEGABYTES = sized((500, 5000), tiny=(1,))
REPEATS = sized(7, tiny=1)
SLOW_REPEATS = sized(3, tiny=1)
# The slower merge's speed does not depend on size, so it is taken on no more than this.
MAX_EDITED_MEGABYTES = 50
FILES = sized(8, tiny=2)
PLANES = ["/host:CPU", *(f"/device:GPU:{n}" for n in range(4))]
BLOCK_EVENTS = sized(5000, tiny=500)
# Every event lasts 1 µs, and is one end of an arrow.
DROP_ALL = "--min-duration", "2us"


class Run(NamedTuple):
    wall_s: float
    peak_mb: float
    cpu_s: float
    """With that of its workers."""


def write_inputs(folder: Path, megabytes: int) -> tuple[list[Path], int]:
    """Write traces of small events, which are the most work for each byte, and count the events."""
    space = make_trace(planes=PLANES, events=BLOCK_EVENTS)
    *planes, environment = space.planes
    block = XLine(events=planes[0].lines[0].events).SerializeToString()
    blocks = max(1, round(megabytes * 1e6 / FILES / len(planes) / len(block)))
    heads = [_head(plane, blocks * len(block)) for plane in planes]
    folder.mkdir()
    paths = [folder / f"w{n}.xplane.pb" for n in range(FILES)]
    for n, path in enumerate(paths):
        environment.stats[0].uint64_value = EPOCH_NS + n
        with path.open("wb") as file:
            for head in heads:
                file.writelines([head, *[block] * blocks])
            file.write(XSpace(planes=[environment]).SerializeToString())
    events = FILES * len(planes) * blocks * BLOCK_EVENTS
    size_bytes = sum(path.stat().st_size for path in paths)
    print(f"{FILES} files, {size_bytes / 1e6:,.0f} MB, {events / 1e6:.1f} M events")
    return paths, events


def _head(plane: XPlane, events_bytes: int) -> bytes:
    """A plane of one line, up to where that line's events begin."""
    line = plane.lines.pop()
    line.ClearField("events")
    head = plane.SerializeToString()
    head += delimited_header(XPlane.LINES_FIELD_NUMBER, line.ByteSize() + events_bytes)
    head += line.SerializeToString()
    return delimited_header(XSpace.PLANES_FIELD_NUMBER, len(head) + events_bytes) + head


def run(command: Sequence[str | Path], output: Path) -> Run:
    """`cat` writes to its standard output, and a merge to the file that it is told."""
    os.sync()
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    if command[0] == XBATON:
        wall_s, peak_mb = run_timed([*command, "-o", output])
    else:
        wall_s, peak_mb = run_timed(command, output)
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s
    for part in output.parent.iterdir():
        part.unlink()
    return Run(wall_s, peak_mb, cpu_s)


def measure_fast(inputs: list[Path], tiny: Path, output: Path) -> None:
    commands: dict[str, list[str | Path]] = {
        "cat": ["cat", *inputs],
        "merge": [XBATON, "merge", *inputs],
        "start-up (a tiny merge)": [XBATON, "merge", tiny],
    }
    rounds = [[run(command, output) for command in commands.values()] for _ in range(REPEATS)]
    runs = dict(zip(commands, zip(*rounds, strict=True), strict=True))
    runs["merge --verify"] = tuple(
        run([*commands["merge"], "--verify"], output) for _ in range(SLOW_REPEATS)
    )
    cat_s, merge_s, start_s, _ = (report(w, (r.wall_s for r in runs[w]), "s") for w in runs)
    for what in "merge", "merge --verify":
        report(f"{what}, peak memory", (each.peak_mb for each in runs[what]), "MB", 0)
    print(f"After start-up, merging takes {(merge_s - start_s) / cat_s:.2f} times as long as cat.")


def measure_slow(inputs: list[Path], events: int, output: Path) -> None:
    for what, flags in ("dropping", DROP_ALL), ("keeping the arrow of", ["--keep-arrows"]):
        runs = [run([XBATON, "merge", *inputs, *flags], output) for _ in range(SLOW_REPEATS)]
        report(f"{what} every event", (each.wall_s for each in runs), "s")
        cpu_s = report(f"{what} every event, CPU", (each.cpu_s for each in runs), "s")
        print(f"That is {events / cpu_s / 1e6:.2f} M events a second for each core.")


def measure(megabytes: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        inputs, events = write_inputs(Path(name, "large"), megabytes)
        output = Path(name, "out", "merged.xplane.pb")
        output.parent.mkdir()
        measure_fast(inputs, save(make_trace(), Path(name, "tiny.xplane.pb")), output)
        # A lone source is edited in the command's own process, whose memory we can watch.
        alone = run([XBATON, "convert", inputs[0], "--from", "0"], output)
        report("the slower merge, peak memory of each process", [alone.peak_mb], "MB", 0)
        if megabytes > MAX_EDITED_MEGABYTES:
            inputs, events = write_inputs(Path(name, "small"), MAX_EDITED_MEGABYTES)
        measure_slow(inputs, events, output)


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or MEGABYTES):
        measure(size)
