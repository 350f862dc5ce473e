"""Helpers for benchmarks: they choose sizes, time whole processes, and print figures."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

_Size = TypeVar("_Size")

# Follows a program that defines `prepare(*arguments)`, which returns the work as a function.
_STOPWATCH = """
import json, os, resource, sys, time

def cpu_s():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)

figures_path, warm_up, arguments = json.loads(sys.argv[1])
if warm_up:
    prepare(*warm_up)()
work = prepare(*arguments)
began_s, start_up_s = time.perf_counter(), cpu_s()
result = work()
figures = [time.perf_counter() - began_s, cpu_s() - start_up_s]
with open("/proc/self/status") as status, open(figures_path, "w") as file:
    json.dump([*figures, next(int(line.split()[1]) for line in status if "VmHWM" in line)], file)
os._exit(0)  # Freeing a large result would take seconds.
"""


class Cost(NamedTuple):
    """What some work took after start-up, in a process and all its children."""

    wall_s: float
    cpu_s: float
    peak_mb: float


def sized(full: _Size, *, tiny: _Size) -> _Size:
    """Choose a size or a count. With BENCH_TINY=1, as in CI, a benchmark takes only seconds."""
    return tiny if os.environ.get("BENCH_TINY") == "1" else full


def run_timed(command: Sequence[str | Path], output: Path | None = None) -> tuple[float, float]:
    """Return a command's wall time in seconds and its peak memory in MB."""
    with (output or Path(os.devnull)).open("wb") as sink:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=sink, stderr=subprocess.DEVNULL)
        peak_kb = 0
        # The peak that wait4 reports would include this process's own, from before the exec.
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak_kb = next((int(line.split()[1]) for line in lines if "VmHWM" in line), peak_kb)
            time.sleep(0.004)
        elapsed_s = time.perf_counter() - began
    if process.returncode:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return elapsed_s, peak_kb * 1024 / 1e6


def measure(
    program: str,
    arguments: Sequence[str | Path],
    warm_up: Sequence[str | Path] = (),
    python: str | Path = sys.executable,
) -> Cost:
    """Measure the function that the program's `prepare(*arguments)` returns, in a new process.

    Start-up is the program itself, and a run with the arguments `warm_up`, which should be tiny and
    so only loads modules. The start-up of any child processes counts as work.
    """
    with tempfile.NamedTemporaryFile() as figures, tempfile.TemporaryFile("w+") as errors:
        order = json.dumps([figures.name, warm_up, arguments], default=str)
        command = [python, "-c", program + _STOPWATCH, order]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        peak_bytes = 0
        while process.poll() is None:
            peak_bytes = max(peak_bytes, _memory_with_children(process))
            time.sleep(0.05)
        if not (written := figures.read()):
            errors.seek(0)
            raise SystemExit(f"{errors.read()}{order} exited with {process.returncode}")
    wall_s, cpu_s, own_peak_kb = json.loads(written)
    return Cost(wall_s, cpu_s, max(peak_bytes, own_peak_kb * 1024) / 1e6)


def _memory_with_children(process: psutil.Process) -> int:
    """Add up proportional set sizes, so that pages shared after a fork count once.

    Return 0 for a process without children, whose exact peak the kernel keeps.
    """
    total_bytes = 0
    with suppress(psutil.Error):
        children = process.children(recursive=True)
        for each in [process, *children] if children else []:
            with suppress(psutil.Error):
                total_bytes += each.memory_full_info().pss
    return total_bytes


def report(what: str, values: Iterable[float], unit: str, digits: int = 2) -> float:
    """Print the median and the worst of the values, and return the median."""
    ordered = sorted(values)
    median = statistics.median(ordered)
    worst = f"worst {ordered[-1]:.{digits}f} of {len(ordered)}"
    print(f"{what:<58}{median:>9.{digits}f} {unit:<3} {worst}")
    return median
