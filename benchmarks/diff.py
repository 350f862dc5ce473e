"""Measures a daemon's comparison of two stored reports, in the process that it starts for that.

The baseline is `json.loads` of the same two reports.
"""

import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.measuring import sized
from benchmarks.recorded_job import record_job
from xbaton._traces import comparer
from xbaton_xspace._analysis.analysis import analyse
from xbaton_xspace._analysis.report_encoding import encode_report
from xbaton_xspace._analysis.summaries import decode_summary

_SLOW_RANK = 21


def main() -> None:
    print(" ranks  reports MB  answer kB  compare (CPU s)  baseline")
    for ranks in sized([64, 1000, 10_000], tiny=[32]):
        old, new = (_report(ranks, slow_rank) for slow_rank in (None, _SLOW_RANK))
        task = comparer.Task((gzip.compress(old, 3), gzip.compress(new, 3)), ("a", "b"), 0.05, [])
        command, given = [sys.executable, "-m", comparer.__name__], msgspec.msgpack.encode(task)
        began_s = _children_cpu_s()
        output = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
        took_s = _children_cpu_s() - began_s
        diff = msgspec.msgpack.decode(output, type=comparer.Answer).diff
        cause = json.loads(gzip.decompress(diff))["cause"]
        if not (cause or "").startswith(f"rank{_SLOW_RANK} spends"):
            raise SystemExit(f"wrong result: {cause}")
        began_s = time.process_time()
        for report in old, new:
            json.loads(report)
        print(
            f"{ranks:>6,}{len(old + new) / 1e6:>12.1f}{len(diff) / 1e3:>11.0f}{took_s:>17.2f}"
            f"{time.process_time() - began_s:>10.2f}"
        )


def _report(ranks: int, slow_rank: int | None) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        job = record_job(ranks, slow_rank, Path(folder), "ddp")
    return encode_report(analyse([decode_summary(each) for each in job.summaries]))


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
