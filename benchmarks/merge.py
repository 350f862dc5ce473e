"""Merging beside `cat`: python -m benchmarks.merge [MEGABYTES]."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import report, run_timed
from tests.support.processes import XBATON
from tests.support.traces import EPOCH_NS, make_trace, save

REPEATS = 7
FILES = 8
PLANES = ["/host:CPU", *(f"/device:GPU:{n}" for n in range(4))]


def write_inputs(folder: Path, megabytes: int) -> list[Path]:
    """Write traces of small events, which are the most work for each byte."""
    space = make_trace(planes=PLANES, events=20_000)
    repeats = round(megabytes * 1e6 / FILES / space.ByteSize())
    for plane in space.planes[:-1]:
        line = plane.lines[0].SerializeToString()
        for _ in range(repeats - 1):
            plane.lines[0].MergeFromString(line)
    events = FILES * sum(len(line.events) for plane in space.planes for line in plane.lines)
    print(f"{FILES} files, {FILES * space.ByteSize() / 1e6:,.0f} MB, {events / 1e6:.1f} M events")
    paths = []
    for n in range(FILES):
        space.planes[-1].stats[0].uint64_value = EPOCH_NS + n
        paths.append(save(space, folder / f"w{n}.xplane.pb"))
    return paths


def main(megabytes: int = 500) -> None:
    with tempfile.TemporaryDirectory() as name:
        inputs = write_inputs(Path(name), megabytes)
        tiny = save(make_trace(), Path(name, "tiny.xplane.pb"))
        output = Path(name, "out", "merged.xplane.pb")
        output.parent.mkdir()
        commands = {
            "cat": (["cat", *inputs], output),
            "merge": ([XBATON, "merge", *inputs, "-o", output], None),
            "start-up (a tiny merge)": ([XBATON, "merge", tiny, "-o", output], None),
            "merge --verify": ([XBATON, "merge", *inputs, "-o", output, "--verify"], None),
        }
        runs: dict[str, list[tuple[float, float]]] = {what: [] for what in commands}
        for _ in range(REPEATS):
            for what, command in commands.items():
                os.sync()
                runs[what].append(run_timed(*command))
                for part in output.parent.iterdir():
                    part.unlink()
    cat_s, merge_s, start_s, _ = (report(what, (s for s, _ in runs[what]), "s") for what in runs)
    report("merge, peak memory", (mb for _, mb in runs["merge"]), "MB", 0)
    report("merge --verify, peak memory", (mb for _, mb in runs["merge --verify"]), "MB", 0)
    print(f"After start-up, merging takes {(merge_s - start_s) / cat_s:.2f} times as long as cat.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
