"""Writing the Kineto trace of a data-parallel GPU job, of any size, at about 100 MB a second.

Each step loads a batch, runs forward and backward with shapes recorded, and all-reduces its
gradients in buckets. As in a real trace, the host's ops come first in the file, and then what CUPTI
recorded. There is no indentation, which would make the file larger for the same work.
"""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tests.support.traces import EPOCH_NS

_PID, _AUTOGRAD_THREAD, _COMPUTE_STREAM, _NCCL_STREAM = 4037, 4102, 7, 20
_START_US, _OP_US, _LOADING_US, _OPTIMIZER_US = 7_000_000_000_000, 50, 2000, 300
_MAX_OPS_IN_STEP, _MIN_STEPS, _BUCKETS, _DISTINCT_OPS = 2000, 8, 4, 200
_OP_BYTES = 2210

_SPAN = (
    '{"ph": "X", "cat": "%s", "name": "%s", "pid": %d, "tid": %d, "ts": %.3f, "dur": %.3f, '
    '"args": {%s}},\n'
)
_FLOW = '{"ph": %s, "id": %d, "pid": %d, "tid": %d, "ts": %.3f, "cat": "%s", "name": "%s"},\n'
_START, _FINISH = '"s"', '"f", "bp": "e"'
_SHAPES = (
    '"Concrete Inputs": ["", "", "1"], "Input type": ["c10::BFloat16", "c10::BFloat16", "Scalar"], '
    '"Input Strides": [[524288, 1024, 1], [1], []], "Input Dims": [[%d, 512, 1024], [1024], []], '
)
_KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::Functor%d<c10::BFloat16>, "
    "std::array<char*, 3ul> >(int, at::native::Functor<c10::BFloat16>, std::array<char*, 3ul>)"
)
_NCCL_KERNEL = "ncclKernel_AllReduce_RING_LL_Sum_bf16(ncclDevComm*, unsigned long, ncclWork*)"
_LAUNCH = (
    '"registers per thread": 32, "shared memory": 0, "blocks per SM": 4.272727, "warps per SM": '
    '17.09091, "grid": [%d, 1, 1], "block": [128, 1, 1], "est. achieved occupancy %%": 27, '
)


def write_trace(path: Path, megabytes: float, rank: int = 0, ranks: int = 1) -> None:
    """Write one rank's trace. The last of several ranks is slow to load its batches."""
    ops = megabytes * 1e6 / _OP_BYTES
    ops_in_bucket = max(1, int(min(_MAX_OPS_IN_STEP, ops / _MIN_STEPS)) // (2 * _BUCKETS))
    trace = _Trace(rank, ranks, ops_in_bucket, max(1, round(ops / (2 * _BUCKETS * ops_in_bucket))))
    group = {"pg_name": "0", "pg_desc": "default_pg", "pg_size": ranks, "ranks": [*range(ranks)]}
    head = {
        "schemaVersion": 1,
        "deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3", "numSms": 132}],
        "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": ranks}
        | {"pg_count": 1, "pg_config": [group]},
        "record_shapes": 1,
        "baseTimeNanoseconds": EPOCH_NS,
    }
    name = {"name": "process_name", "ph": "M", "ts": _START_US, "pid": _PID, "tid": 0}
    with path.open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "traceEvents": [\n')
        file.writelines(chain(trace.host_events(), trace.cuda_events()))
        file.write(json.dumps(name | {"args": {"name": "python3"}}) + "]}")


@dataclass(frozen=True)
class _Trace:
    rank: int
    ranks: int
    ops_in_bucket: int
    steps: int

    @property
    def bucket_us(self) -> int:
        return (self.ops_in_bucket + 1) * _OP_US

    @property
    def slowness_us(self) -> int:
        return self.bucket_us * 3 // 4 if self.ranks > 1 else 0

    @property
    def loading_us(self) -> int:
        return _LOADING_US + self.slowness_us * (self.rank == self.ranks - 1)

    @property
    def step_us(self) -> int:
        return _LOADING_US + (2 * _BUCKETS + 1) * self.bucket_us + _OPTIMIZER_US

    def host_events(self) -> Iterator[str]:
        for step in range(self.steps):
            at_us, annotation = _START_US + step * self.step_us, "user_annotation"
            yield _span(annotation, f"ProfilerStep#{step}", _PID, at_us, self.step_us - 1, "")
            loading = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
            yield _span(annotation, loading, _PID, at_us + 1, self.loading_us - 10, "")
            at_us += self.step_us - _OPTIMIZER_US + 10
            yield _span(annotation, "Optimizer.step#AdamW.step", _PID, at_us, 200, "")
        half = _BUCKETS * (self.ops_in_bucket + 1)
        for n, tid, at_us, is_collective in self._ops():
            op_id = f'"External id": {n}'
            if is_collective:
                args = self._collective() + op_id
                yield _span("cpu_op", "record_param_comms", tid, at_us, 40, args)
                yield _span("user_annotation", "nccl:all_reduce", tid, at_us + 2, 30, op_id)
                continue
            shapes = _SHAPES % (n % 64)
            for depth in range(3):
                name = f"aten::op{n % _DISTINCT_OPS + depth}"
                args = f'{op_id}, "Record function id": 0, {shapes}"Ev Idx": {3 * n + depth}'
                yield _span("cpu_op", name, tid, at_us + depth, 40.125 - 4 * depth, args)
            phase, pair = (_START, n) if tid == _PID else (_FINISH, n - half)
            yield _FLOW % (phase, pair, _PID, tid, at_us, "fwdbwd", "fwdbwd")

    def cuda_events(self) -> Iterator[str]:
        jitter = random.Random(self.rank)
        # A collective ends on all ranks together, once the slowest has joined it.
        collective_us = self.slowness_us + _LOADING_US - self.loading_us + self.bucket_us / 5
        for n, tid, at_us, is_collective in self._ops():
            stream = _NCCL_STREAM if is_collective else _COMPUTE_STREAM
            ids = f'"External id": {n}, "correlation": {n}'
            args = f'"queued": 0, "device": 0, "context": 1, "stream": {stream}, '
            args += _LAUNCH % (n % 600)
            if is_collective:
                name, length_us, args = _NCCL_KERNEL, collective_us, args + self._collective()
            else:
                name, length_us = _KERNEL % (n % _DISTINCT_OPS), jitter.uniform(42, 48)
            yield _span("kernel", name, stream, at_us + 20, length_us, args + ids)
            yield _FLOW % (_FINISH, n, 0, stream, at_us + 20, "ac2g", "ac2g")
            args = f'{ids}, "cbid": 211'
            yield _span("cuda_runtime", "cudaLaunchKernel", tid, at_us + 5, 6.25, args)
            yield _FLOW % (_START, n, _PID, tid, at_us + 5, "ac2g", "ac2g")

    def _ops(self) -> Iterator[tuple[int, int, float, bool]]:
        """Yield each op's number, thread and start, and whether it is a collective."""
        n = 0
        for step in range(self.steps):
            at_us = _START_US + step * self.step_us + self.loading_us
            for tid in [_PID] * _BUCKETS + [_AUTOGRAD_THREAD] * _BUCKETS:
                for index in range(self.ops_in_bucket + 1):
                    n, is_last = n + 1, index == self.ops_in_bucket
                    if tid == _AUTOGRAD_THREAD or not is_last:
                        yield n, tid, at_us + n % 997 / 1000, is_last
                    at_us += _OP_US

    def _collective(self) -> str:
        return (
            '"Collective name": "allreduce", "dtype": "BFloat16", "In msg nelems": 13107200, '
            f'"Out msg nelems": 13107200, "Group size": {self.ranks}, "Process Group Name": "0", '
            f'"Process Group Ranks": "{[*range(self.ranks)]}", '
        )


def _span(category: str, name: str, tid: int, at_us: float, length_us: float, args: str) -> str:
    pid = 0 if category == "kernel" else _PID
    return _SPAN % (category, name, pid, tid, at_us, length_us, args)
