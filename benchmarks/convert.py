"""Reading Kineto traces and writing other formats, beside Python's `json.loads` of the same trace.

    python -m benchmarks.convert [--megabytes N] [--job-megabytes N] [--repeats N] [TRACE]...

It measures a generated trace and each named one. Then it has `xbaton analyze` and Holistic Trace
Analysis explain a generated job. A size of 0 skips its part. CPU time and memory include all child
processes, and of several repeats the one with the least CPU time is shown.
"""

import argparse
import gzip
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.kineto_job import write_trace
from benchmarks.measuring import Cost, measure, sized
from tests.support.environments import python_of, version_in

RANKS = 8

JSON_LOADS = """
import json, pathlib

def prepare(path):
    text = pathlib.Path(path).read_text()
    return lambda: json.loads(text)
"""
XBATON = """
import sys

def run():
    from xbaton._cli import main

    try:
        main()
    except SystemExit as ending:
        if ending.code:
            raise

def prepare(*arguments):
    sys.argv[1:] = arguments
    return run
"""
CORRECTED_COPY = """
import os, pathlib
from xbaton_xspace._importing.kineto.clock import write_corrected

def prepare(path):
    return lambda: write_corrected(pathlib.Path(path), open(os.devnull, "wb"), 2_500_012_001)
"""
# The counterparts of our report's device times, kernels, idle gaps and slow ranks, without charts.
TRACE_ANALYSIS = """
def analyze(folder, depth):
    from hta.trace_analysis import TraceAnalysis

    job = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True)
    if depth == "analyze":
        job.get_temporal_breakdown(visualize=False)
        job.get_comm_comp_overlap(visualize=False)
        job.get_gpu_kernel_breakdown(visualize=False)
        job.get_idle_time_breakdown(ranks=job.t.get_ranks(), visualize=False)
        job.get_potential_stragglers()
    return job

def prepare(*arguments):
    return lambda: analyze(*arguments)
"""


def commands_for(trace: Path) -> dict[str, tuple[str, Sequence[str | Path]]]:
    """Return each program with its arguments, the baseline first. Outputs go beside the trace."""
    xspace, perfetto, chrome = map(trace.with_name, ("out.xplane.pb", "out.pftrace", "out.json"))
    return {
        "json.loads": (JSON_LOADS, [trace]),
        "Kineto to XSpace": (XBATON, ["convert", trace, "-o", xspace]),
        "analyze of Kineto": (XBATON, ["analyze", trace]),
        "XSpace to Perfetto": (XBATON, ["convert", xspace, "-o", perfetto]),
        "XSpace to Chrome JSON": (XBATON, ["convert", xspace, "-o", chrome]),
        "Kineto to its clock-corrected copy": (CORRECTED_COPY, [trace]),
    }


def compare_with_json(title: str, trace: Path, tiny: Path, repeats: int) -> None:
    print(f"\n{f'{title}, {megabytes_of(trace):,.1f} MB':<44}CPU  of json.loads   Wall    Memory")
    warm_ups, baseline = commands_for(tiny), None
    for what, (program, arguments) in commands_for(trace).items():
        cost = best_of([measure(program, arguments, warm_ups[what][1]) for _ in range(repeats)])
        baseline = baseline or cost
        print(
            f"  {what:<35}{cost.cpu_s:>8.3f} s{cost.cpu_s / baseline.cpu_s:>11.2f}"
            f"{cost.wall_s:>9.2f} s{cost.peak_mb:>7,.0f} MB",
            flush=True,
        )
    outputs = sorted(trace.parent.glob("out.*"))
    print(" ", ", ".join(f"{path.name}: {megabytes_of(path):,.1f} MB" for path in outputs))


def compare_with_trace_analysis(folder: Path, megabytes: int, repeats: int) -> None:
    """Both sides pay for their imports here, and may use every core."""
    for rank in range(RANKS):
        write_trace(folder / f"rank{rank}.pt.trace.json", megabytes / RANKS, rank, RANKS)
    python = python_of("trace-analysis")
    name = f"Holistic Trace Analysis {version_in('trace-analysis', 'holistictraceanalysis')}"
    size = f"{RANKS} ranks, {sum(map(megabytes_of, folder.iterdir())):,.0f} MB"
    print(f"\n{size:<44}CPU  of xbaton's     Wall  of xbaton's    Memory")
    ours = best_of([measure(XBATON, ["analyze", folder]) for _ in range(repeats)])
    theirs = [
        best_of([measure(TRACE_ANALYSIS, [folder, depth], (), python) for _ in range(repeats)])
        for depth in ("analyze", "load")
    ]
    for what, cost in zip(("xbaton analyze", name, "  only loading"), (ours, *theirs), strict=True):
        print(
            f"  {what:<35}{cost.cpu_s:>8.2f} s{cost.cpu_s / ours.cpu_s:>11.1f}"
            f"{cost.wall_s:>9.2f} s{cost.wall_s / ours.wall_s:>11.1f}{cost.peak_mb:>9,.0f} MB"
        )


def unpack(path: Path, copy: Path) -> None:
    """Both sides read plain text, so that neither's time includes gzip's."""
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rb") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)


def best_of(costs: Sequence[Cost]) -> Cost:
    return min(costs, key=lambda cost: cost.cpu_s)


def megabytes_of(path: Path) -> float:
    return path.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="Kineto files, plain or gzipped")
    parser.add_argument("--megabytes", type=int, default=sized(1000, tiny=1))
    parser.add_argument("--job-megabytes", type=int, default=sized(400, tiny=0))
    parser.add_argument("--repeats", type=int, default=1)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_trace(tiny := Path(name, "tiny.json"), 0.02)
        for named in [None] * bool(flags.megabytes) + flags.traces:
            with tempfile.TemporaryDirectory() as folder:
                trace = Path(folder, "rank0.pt.trace.json")
                if named:
                    unpack(named, trace)
                else:
                    write_trace(trace, flags.megabytes)
                compare_with_json(named.name if named else "Generated", trace, tiny, flags.repeats)
    if flags.job_megabytes:
        with tempfile.TemporaryDirectory() as name:
            compare_with_trace_analysis(Path(name), flags.job_megabytes, flags.repeats)


if __name__ == "__main__":
    main()
