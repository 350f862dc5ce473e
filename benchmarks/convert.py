"""Converting a large Kineto trace: python -m benchmarks.convert [MEGABYTES [REPEATS]]."""

import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from benchmarks.measuring import report, run_timed, sized
from tests.support.kineto import PID, mark, span
from tests.support.processes import XBATON
from tests.support.traces import EPOCH_NS

MEGABYTES = sized(1000, tiny=1)
KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::Functor{}<c10::BFloat16>, "
    "std::array<char*, 3ul> >(int, at::native::Functor<c10::BFloat16>, std::array<char*, 3ul>)"
)
CORRECT = """
import pathlib, sys
from xbaton_xspace._importing.kineto.clock import write_corrected
write_corrected(pathlib.Path(sys.argv[1]), sys.stdout.buffer, 2_500_012_001)
"""


def events_of_op(n: int) -> Iterator[dict]:
    """What a GPU job writes with shapes on. All host events are on one thread, the worst case."""
    at_us, ids = n * 50 + n % 997 / 1000, {"External id": n, "Record function id": 0}
    dims = [[n % 64, 512, 1024], [1024], []]
    shapes = {"Input Dims": dims, "Input Strides": [[524288, 1024, 1], [1], []]}
    shapes |= {"Input type": ["c10::BFloat16"] * 2 + ["Scalar"], "Concrete Inputs": ["", "", "1"]}
    for depth in range(3):
        index = {"Ev Idx": 3 * n + depth}
        yield span(
            f"aten::op{n % 200}", at_us + depth, 40.125 - 4 * depth, **ids, **shapes, **index
        )
    yield span("cudaLaunchKernel", at_us + 5, 6.25, "cuda_runtime", cbid=211, correlation=n, **ids)
    yield mark("s", "ac2g", at_us + 5, cat="ac2g", id=n)
    launch = {"device": 0, "context": 1, "stream": 7, "correlation": n, "queued": 0}
    launch |= {"registers per thread": 32, "shared memory": 0, "blocks per SM": 4.272727}
    launch |= {"grid": [n % 600, 1, 1], "block": [128, 1, 1], "est. achieved occupancy %": 27}
    yield span(KERNEL.format(n % 200), at_us + 20, 31.5, "kernel", 0, 7, **ids, **launch)
    yield mark("f", "ac2g", at_us + 20, cat="ac2g", id=n, bp="e") | {"pid": 0, "tid": 7}
    if n % 4 < 2:
        yield mark("sf"[n % 4], "fwdbwd", at_us, PID, cat="fwdbwd", id=n // 4, bp="e")


def write_trace(path: Path, megabytes: int) -> None:
    """Without indentation, which would make the file larger for the same work."""
    events = 0
    with path.open("w") as file:
        size = file.write('{"schemaVersion": 1, "traceEvents": [')
        for n in count():
            texts = list(map(json.dumps, events_of_op(n)))
            size += file.write(("," if n else "") + ",\n".join(texts))
            events += len(texts)
            if size > megabytes * 10**6:
                break
        file.write(f'], "baseTimeNanoseconds": {EPOCH_NS}}}')
    print(f"{size / 1e6:,.0f} MB, {events / 1e6:.2f} M events")


def main(megabytes: int = MEGABYTES, repeats: int = 1) -> None:
    with tempfile.TemporaryDirectory() as name:
        trace, xspace = Path(name, "rank0.pt.trace.json"), Path(name, "rank0.xplane.pb")
        write_trace(trace, megabytes)
        commands = {
            "Kineto to XSpace": [XBATON, "convert", trace, "-o", xspace],
            "XSpace to Perfetto": [XBATON, "convert", xspace, "-o", Path(name, "out.pftrace")],
            "XSpace to Chrome JSON": [XBATON, "convert", xspace, "-o", Path(name, "out.json.gz")],
            "Kineto to its clock-corrected copy": [sys.executable, "-c", CORRECT, trace],
        }
        for what, command in commands.items():
            runs = [run_timed(command) for _ in range(repeats)]
            report(what, (seconds for seconds, _ in runs), "s", 1)
            report(f"{what}, peak memory", (peak_mb for _, peak_mb in runs), "MB", 0)
        for path in sorted(Path(name).iterdir()):
            print(f"{path.name}: {path.stat().st_size / 1e6:,.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
