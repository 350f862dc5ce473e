"""How quickly a daemon serves the timeline of a long capture, and the files that are made of it."""

import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.measuring import report, sized
from tests.support.faults import FakeProfiler
from tests.support.processes import Cluster, Daemon, group_of
from tests.support.traces import EPOCH_NS, built
from tests.support.verdicts import report_of
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._format.builder import TraceBuilder, step_stats

STEPS, LAYERS = sized((600, 500), tiny=(20, 5))
STEP_NS, WAIT_NS = 10**8, 10**7
WINDOWS = sized(20, tiny=2)
WIDTH = 3000


def recorded(late_ns: int) -> XSpace:
    """Nested ops, as PyTorch's are. The later a rank is in each step, the less it waits."""
    trace = TraceBuilder()
    main, gloo = trace.plane().line("main"), trace.plane().line("gloo")
    layer_ns = (STEP_NS - 2 * WAIT_NS) // LAYERS
    for step in range(STEPS):
        now_ns = EPOCH_NS + step * STEP_NS
        end_ns = now_ns + STEP_NS
        main.add("train", now_ns, STEP_NS, step_stats(step))
        main.add("load", now_ns, WAIT_NS // 10 + late_ns)
        now_ns += WAIT_NS // 10 + late_ns
        for layer in range(LAYERS):
            for depth, name in enumerate([f"layer{layer % 300}", "aten::linear", "aten::addmm"], 1):
                stats = {"category": "cpu_op", "External id": layer}
                main.add(name, now_ns + depth * 1000, layer_ns - depth * 2000, stats)
            now_ns += layer_ns
        gloo.add("gloo:all_reduce", now_ns, end_ns - now_ns)
    space: XSpace = built(trace)
    return space


def timed_get(daemon: Daemon, path: str) -> tuple[float, int]:
    """Return the seconds that an answer took, and its size."""
    began_s = time.perf_counter()
    reply = daemon.http("GET", path, headers={"Accept-Encoding": "gzip"})
    if reply.status != 200:
        raise SystemExit(f"{path}: {reply.content}")
    return time.perf_counter() - began_s, len(reply.content)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        hosts = []
        for name, late_ns in ("w0", 0), ("w1", WAIT_NS):
            plane = recorded(late_ns).planes[0]
            host = FakeProfiler(host=name, alter=lambda it, own=plane: it.planes[0].CopyFrom(own))
            hosts.append(cluster.enter_context(closing(host)))
        daemon = cluster.daemon(group_of(*hosts))
        session_id = daemon.capture()["id"]
        events = report_of(daemon, session_id).json["sources"][0]["events"]
        length_ms, session = STEPS * STEP_NS / 1e6, f"sessions/{session_id}"
        print(f"2 sources of {length_ms / 1000:.0f} s, each with {events:,} events; {WIDTH} pixels")

        timeline, chance = f"{session}/timeline?width={WIDTH}", random.Random(0)
        for name, what in (
            ("w0", "The first window, with a process to start"),
            ("w1", "Another's first"),
        ):
            seconds, _ = timed_get(daemon, f"{timeline}&source={name}")
            report(what, [seconds], "s")
        for span_ms in length_ms, 1000, 10:
            starts_ms = (chance.uniform(0, length_ms - span_ms) for _ in range(WINDOWS))
            queries = (f"source=w0&source=w1&from_ms={at}&to_ms={at + span_ms}" for at in starts_ms)
            answers = [timed_get(daemon, f"{timeline}&{each}") for each in queries]
            what = f"Later windows of {span_ms:,.0f} ms, of both sources"
            report(what, (1000 * seconds for seconds, _ in answers), "ms", 0)
            print(f"    {max(size for _, size in answers) / 1e6:.2f} MB, compressed")
        (viewer,) = psutil.Process(daemon.process.pid).children()
        memory = viewer.memory_info()
        report(
            "Memory of that process, without its files",
            [(memory.rss - memory.shared) / 1e6],
            "MB",
            0,
        )
        for route, what in ("page", "The page as one file"), ("perfetto", "The file for Perfetto"):
            seconds, size_bytes = timed_get(daemon, f"{session}/{route}")
            report(what, [seconds], "s")
            print(f"    {size_bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
