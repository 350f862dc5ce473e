"""How quickly `xbaton analyze` reads events, on one core and on all."""

import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.measuring import report, run_timed, sized
from tests.support.processes import XBATON
from tests.support.simulation import simulate
from tests.support.traces import EPOCH_NS
from xbaton_xspace._format.builder import TraceBuilder, step_stats

SOURCES, STEPS, LAYERS = sized((8, 100, 3000), tiny=(2, 10, 10))
SMALL_SOURCES = sized(1000, tiny=4)
REPEATS = sized(3, tiny=1)
EVENTS = SOURCES * STEPS * (3 * LAYERS + 2)


def write_source(path: Path) -> None:
    """Nested ops with stats, as PyTorch's are."""
    trace, now_ns = TraceBuilder(), EPOCH_NS
    line = trace.plane().line("main")
    for step in range(STEPS):
        line.add("train", now_ns, (LAYERS + 100) * 10_000, step_stats(step))
        for layer in range(LAYERS):
            stats = {"category": "cpu_op", "External id": layer, "Sequence number": layer}
            line.add(f"layer{layer % 300}", now_ns, 9000, stats)
            line.add("aten::linear", now_ns + 1000, 7000, stats)
            line.add("aten::addmm", now_ns + 2000, 5000, stats)
            now_ns += 10_000
        trace.plane().line("gloo").add("gloo:all_reduce", now_ns, 10**6)
        now_ns += 10**6
    with path.open("wb") as file:
        trace.write(file)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_source(first := Path(name, "w0.xplane.pb"))
        for number in range(1, SOURCES):
            Path(name, f"w{number}.xplane.pb").write_bytes(first.read_bytes())
        print(f"{EVENTS / 1e6:.1f} M events, {SOURCES * first.stat().st_size / 1e6:.0f} MB")
        cores = sorted(os.sched_getaffinity(0))
        for used in cores[:1], cores:
            os.sched_setaffinity(0, used)
            runs = [run_timed([XBATON, "analyze", name]) for _ in range(REPEATS)]
            seconds = report(f"On {len(used)} of the cores", (each for each, _ in runs), "s")
            print(f"    {EVENTS / seconds / len(used):,.0f} events a second for each core")
            print(f"    {statistics.median(mb for _, mb in runs):.0f} MB in the main process")
        simulate(Path(name, "many"), ranks=SMALL_SOURCES)
        many = [XBATON, "analyze", Path(name, "many")]
        report(
            f"{SMALL_SOURCES:,} small sources", (run_timed(many)[0] for _ in range(REPEATS)), "s"
        )


if __name__ == "__main__":
    main()
