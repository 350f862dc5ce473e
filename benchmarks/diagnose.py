"""How long a diagnosis of 10,000 ranks takes, from their summaries to the report.

    python -m benchmarks.diagnose [FAULT]...

Without arguments, it measures a blocked rank in jobs of each size, and the other faults in the
smallest. A fault that is named is measured in the largest, whose histories take a minute to make.
The baseline is a coordinator that gets the whole histories, and digests them itself.
"""

import io
import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.measuring import sized
from benchmarks.recorded_histories import FAULTS, Fault, RecordedHistories
from xbaton_protos.history_pb2 import History
from xbaton_xspace._analysis.analysis import analyse
from xbaton_xspace._analysis.reduce.history.digest import digest_of
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, SourceProfile, read_source
from xbaton_xspace._analysis.summaries import decode_summary, encode_summary
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.history import add_history

_CULPRIT = 11
# A process of its own, so that its peak memory is the diagnosis's.
_JUDGE = """
import pathlib, sys
from benchmarks.diagnose import judge
print(*judge(sys.argv[1], pathlib.Path(sys.argv[2])))
"""
# The kind of finding that each fault must give, and whether that must name the culprit.
_EXPECTED: dict[Fault, tuple[str | None, bool]] = {
    "blocked": ("hang", True),
    "gil": ("hang", True),
    "dead": ("died", True),
    "lost_host": ("hang", True),
    "cycle": ("hang", True),
    "everyone_present": ("hang", False),
    "crash": ("died", True),
    "stall": ("stall", True),
    "slowdown": ("slowdown", True),
    "leak": ("memory_growth", True),
    "hot_gpu": ("slow_device", True),
    "healthy": (None, False),
}


def write_summaries(ranks: int, fault: Fault, path: Path) -> tuple[float, float]:
    """Return the size of the whole histories in MB, and the CPU time to read and digest them."""
    job, blank = RecordedHistories(ranks, fault, _CULPRIT), _blank_source(path)
    summaries, size_bytes, cpu_s = [], 0, 0.0
    for host in job.hosts:
        for history in job.histories_of(host):
            content, began_s = history.SerializeToString(), time.process_time()
            digest = digest_of(History.FromString(content), ranks)
            size_bytes, cpu_s = size_bytes + len(content), cpu_s + time.process_time() - began_s
            name = f"rank{history.process.rank}"
            source = replace(blank, name=name, host=f"node{host}", history=digest)
            summaries.append(encode_summary(source))
    path.write_bytes(pickle.dumps(summaries))
    return size_bytes / 1e6, cpu_s


def _blank_source(path: Path) -> SourceProfile:
    now_ns = time.time_ns()
    add_history(trace := TraceBuilder(), History(taken_at_ns=now_ns), now_ns)
    trace.write(output := io.BytesIO())
    path.write_bytes(output.getvalue())
    if not isinstance(source := read_source(AnalysisInput("", path), 1), SourceProfile):
        raise source
    return source


def judge(fault: Fault, path: Path) -> tuple[float, float, float]:
    """Return the CPU time to decode the summaries, that to diagnose, and the peak memory in MB."""
    summaries, began_s = pickle.loads(path.read_bytes())[::-1], time.process_time()
    sources = [decode_summary(summaries.pop()) for _ in range(len(summaries))]
    decoded_s = time.process_time()
    report = analyse(sources, is_diagnosis=True)
    ended_s = time.process_time()
    kind, is_named = _EXPECTED[fault]
    found = [each for each in report.findings if each.kind == kind]
    is_found = any((f"rank{_CULPRIT}" in each.sources) == is_named for each in found)
    if not (is_found if kind else report.verdict == "healthy"):
        raise SystemExit(f"{fault} was missed: {report.headline}")
    status = Path("/proc/self/status").read_text().splitlines()
    peak_kb = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return decoded_s - began_s, ended_s - decoded_s, peak_kb * 1024 / 1e6


def measure(ranks: int, fault: Fault, path: Path) -> None:
    whole_mb, digest_s = write_summaries(ranks, fault, path)
    output = subprocess.check_output([sys.executable, "-c", _JUDGE, fault, path])
    decode_s, diagnose_s, peak_mb = map(float, output.split())
    print(
        f"{fault:<17}{ranks:>7,}{path.stat().st_size / 1e6:>8.1f}{decode_s:>10.2f}"
        f"{diagnose_s:>12.2f}{peak_mb:>9.0f}{whole_mb:>15.1f}{digest_s + diagnose_s:>8.1f}",
        flush=True,
    )


def main() -> None:
    if unknown := set(sys.argv[1:]).difference(FAULTS):
        raise SystemExit(f"{', '.join(unknown)}: the faults are {', '.join(FAULTS)}")
    sizes = sized((1248, 2496, 5000, 10_000), tiny=(16,))
    cases: list[tuple[int, Fault]] = [(sizes[-1], each) for each in FAULTS if each in sys.argv]
    if not cases:
        cases += ((ranks, "blocked") for ranks in sizes)
        cases += ((sizes[0], each) for each in sized(FAULTS[1:], tiny=()))
    print(f"{'':<24}{'From summaries':>39}{'From histories':>23}")
    print("Fault              Ranks      MB  Decode s  Diagnose s  Peak MB             MB   CPU s")
    with tempfile.TemporaryDirectory() as folder:
        for ranks, fault in cases:
            measure(ranks, fault, Path(folder, "summaries"))


if __name__ == "__main__":
    main()
