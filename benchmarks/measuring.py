"""Helpers for benchmarks: they choose sizes, time whole processes, and print figures."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

_Size = TypeVar("_Size")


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


def report(what: str, values: Iterable[float], unit: str, digits: int = 2) -> float:
    """Print the median and the worst of the values, and return the median."""
    ordered = sorted(values)
    median = statistics.median(ordered)
    worst = f"worst {ordered[-1]:.{digits}f} of {len(ordered)}"
    print(f"{what:<58}{median:>9.{digits}f} {unit:<3} {worst}")
    return median
