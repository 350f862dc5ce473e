"""Measures decoding the summaries of a large job, comparing them, and writing the report as JSON.

Each figure comes from a new process, which holds the summaries as a coordinator would. The baseline
is `json.loads` of the report that it wrote, in the same process.
"""

import json
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import sized
from xbaton_xspace._analysis.analysis import analyse
from xbaton_xspace._analysis.garbage import without_collection
from xbaton_xspace._analysis.report_encoding import encode_report
from xbaton_xspace._analysis.summaries import decode_summary

_SLOW_RANK = 21


def main() -> None:
    # The measuring processes do without the simulator, which would add to their memory.
    from benchmarks.recorded_job import SHAPES, record_job

    print("job    ranks  fault  decode  compare   JSON  all (CPU s)  µs a rank  peak MB  baseline")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "summaries")
        for shape in sized(list(SHAPES), tiny=["ddp"]):
            cases = [(ranks, _SLOW_RANK) for ranks in (1250, 2500, 5000, 10_000)] + [(10_000, None)]
            for ranks, slow_rank in sized(cases, tiny=[(32, _SLOW_RANK)]):
                job = record_job(ranks, slow_rank, Path(folder), shape)
                path.write_bytes(pickle.dumps((shape, slow_rank, job.summaries + job.counters)))
                subprocess.run([sys.executable, "-m", "benchmarks.compare", path], check=True)


def _measure(path: Path) -> None:
    shape, slow_rank, summaries = pickle.loads(path.read_bytes())
    times_s = [time.process_time()]
    with without_collection():
        sources = [decode_summary(summaries.pop()) for _ in range(len(summaries))][::-1]
        times_s.append(time.process_time())
        report = analyse(sources)
        times_s.append(time.process_time())
        content = encode_report(report)
        times_s.append(time.process_time())
        status = Path("/proc/self/status").read_text()
        json.loads(content)
    named = [each.source for each in report.stragglers]
    if named != ([] if slow_rank is None else [f"rank{slow_rank}"]) or report.verdict == "unknown":
        raise SystemExit(f"wrong result: {report.headline}")
    began, decoded, compared, encoded = times_s
    ranks, peak_mb = len(report.sources), int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    print(
        f"{shape:<5}{ranks:>7,}  {'slow' if named else 'none':<5}{decoded - began:>8.2f}"
        f"{compared - decoded:>9.2f}{encoded - compared:>7.2f}{encoded - began:>13.2f}"
        f"{(encoded - began) / ranks * 1e6:>11.0f}{peak_mb:>9.0f}"
        f"{time.process_time() - encoded:>10.2f}"
    )


if __name__ == "__main__":
    _measure(Path(sys.argv[1])) if sys.argv[1:] else main()
