"""Writing a played run as one XSpace for each rank, as importing Kineto's JSON would."""

import io
import json
import random
from functools import lru_cache

from tests.support.schedules.jobs import MS, US
from tests.support.schedules.programs import COMPUTE_STREAM, COPY, Transfer
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._format import samples
from xbaton_xspace._format.arrows import CORRELATION
from xbaton_xspace._format.builder import CATEGORY, TraceBuilder, step_stats
from xbaton_xspace._format.environment import CLOCK_BOUND, environment_plane
from xbaton_xspace._format.outline import GPU_PREFIX

_EPOCH_NS = 1_760_000_000 * 10**9
_FIRST_STEP = 100
_BYTES_PER_NS = {"tensor": 200, "expert": 60, "data": 40, "pipeline": 20, "world": 0}
_THREADS = {"main": "thread 4000 (python)", "autograd": "thread 4077 (pt_autograd_0)"}
_CATEGORIES = {"annotation": "user_annotation", "op": "cpu_op", "runtime": "cuda_runtime"}
_LINES = {"<module>": 140, "batches": 31, "train_step": 88, "log_metrics": 52, "upload_logs": 13}
# For each collective: its op, its annotation, and its kernel.
_COLLECTIVES = {
    "allreduce": ("allreduce_", "all_reduce", "AllReduce_Sum_bf16_RING_LL"),
    "_allgather_base": ("_allgather_base_", "_all_gather_base", "AllGather_RING_LL"),
    "_reduce_scatter_base": (
        "_reduce_scatter_base_",
        "_reduce_scatter_base",
        "ReduceScatter_Sum_bf16_RING_LL",
    ),
    "all_to_allv": ("alltoall_base_", "all_to_all", "SendRecv"),
    "send": ("send", "send", "SendRecv"),
    "recv": ("recv_", "recv", "SendRecv"),
}


def write_traces(run, folder):
    """Write rank0.xplane.pb and so on, and return their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"rank{program.rank}.xplane.pb" for program in run.ranks]
    for program, path in zip(run.ranks, paths, strict=True):
        path.write_bytes(_RankWriter(run.job, program).content())
    return paths


class _RankWriter:
    def __init__(self, job, program):
        self._job, self._program, self._trace = job, program, TraceBuilder()
        host = program.rank // job.ranks_per_host
        self._trace.hostnames.append(f"node{host}")
        self._trace.rank, self._trace.world_size = program.rank, job.layout.size
        self._zero_ns = _EPOCH_NS + _clock_error_ns(job, host)
        self._host, self._device = self._trace.plane(), self._trace.plane(f"{GPU_PREFIX}0")
        self._threads = {key: self._host.line(name) for key, name in _THREADS.items()}
        others = [stream for stream in program.streams if stream != COMPUTE_STREAM]
        self._streams = {COMPUTE_STREAM: 7} | {each: 20 + 4 * n for n, each in enumerate(others)}

    def content(self):
        for scope in self._program.scopes:
            self._scope(scope)
        recorded = self._program.launches[self._program.launches_before :]
        for correlation, launch in enumerate(recorded, start=1000):
            if not isinstance(launch.what, Transfer):
                self._compute(launch, correlation)
            elif launch.what.group.axis != self._job.untraced_axis:
                self._transfer(launch, correlation)
        self._trace.write(output := io.BytesIO())
        if self._job.clock_bound_ns is None:
            return output.getvalue()
        space = XSpace.FromString(output.getvalue())
        bound = {CLOCK_BOUND: self._job.clock_bound_ns}
        space.planes[-1].CopyFrom(environment_plane(space.planes[-1], bound))
        return space.SerializeToString()

    def _scope(self, scope):
        times, name = (scope.first.start_ns, scope.last.end_ns), scope.name
        if scope.kind == "step":
            number = _FIRST_STEP + int(name)
            stats = {CATEGORY: "user_annotation", **step_stats(number)}
            self._add(self._threads["main"], f"ProfilerStep#{number}", *times, stats)
        elif scope.kind in _CATEGORIES:
            self._add(self._threads["main"], name, *times, {CATEGORY: _CATEGORIES[scope.kind]})
        elif self._job.has_samples:
            line = self._host.line("MainThread" + samples.SAMPLES_SUFFIX)
            if scope.kind == "collector":
                self._add(line, samples.GARBAGE_COLLECTION, *times, None)
            else:
                name = samples.frame_name(name, "train.py", _LINES[name])
                self._add(line, name, *times, {samples.CODE_LEVEL: 0})

    def _compute(self, launch, correlation):
        self._host_op(launch, 0, launch.what.name, "cpu_op", launch.dims)
        if launch.what is COPY:
            stats = {CATEGORY: "gpu_memcpy", "bytes": 8 * launch.dims[0]}
            self._launched(launch, "cudaMemcpyAsync", launch.what.kernel, correlation, stats)
        else:
            self._launched(launch, "cudaLaunchKernel", launch.what.kernel, correlation, {})

    def _transfer(self, launch, correlation):
        transfer = launch.what
        op, annotation, kernel = _COLLECTIVES[transfer.name]
        stats = _describe(transfer)
        dims = (stats["In msg nelems"],)
        self._host_op(launch, 0, f"c10d::{op}", "cpu_op", dims)
        self._host_op(launch, 1, f"nccl:{annotation}", "user_annotation", dims)
        if self._job.names_groups:
            kernel = f"ncclDevKernel_{kernel}(ncclDevKernelArgsStorage<4096ul>)"
        else:
            kernel, stats = f"ncclKernel_{kernel}(ncclDevComm*, unsigned long, ncclWork*)", {}
        self._launched(launch, "cudaLaunchKernel", kernel, correlation, stats)

    def _host_op(self, launch, depth, name, category, dims):
        """The first third of a call's time goes to Python, which nothing traces."""
        call = launch.call
        start_ns = call.start_ns + call.duration_ns * (3 + depth) // 9
        stats = {CATEGORY: category, "Input Dims": _as_json(dims)}
        self._add(self._threads[launch.thread], name, start_ns, call.end_ns - 100 * depth, stats)

    def _launched(self, launch, function, name, correlation, stats):
        call, kernel, stream = launch.call, launch.kernel, self._streams[launch.stream]
        ids = {"correlation": correlation, CORRELATION: correlation}
        start_ns = call.start_ns + call.duration_ns - min(call.duration_ns // 3, 6 * US)
        on_host = {CATEGORY: "cuda_runtime", **ids}
        self._add(self._threads[launch.thread], function, start_ns, call.end_ns - 200, on_host)
        stats = {CATEGORY: "kernel", "device": 0, "stream": stream, **ids, **stats}
        # A device needs about a microsecond between two kernels.
        start_ns = min(kernel.start_ns + US, kernel.end_ns)
        self._add(self._device.line(f"Stream #{stream}"), name, start_ns, kernel.end_ns, stats)

    def _add(self, line, name, start_ns, end_ns, stats):
        line.add(name, self._zero_ns + start_ns, end_ns - start_ns, stats)


def _clock_error_ns(job, host):
    """Unmeasured clocks are off by milliseconds with NTP, and by seconds without."""
    limit_ns = job.clock_bound_ns or random.Random(job.seed).choice((2, 50, 3000)) * MS
    return random.Random(f"{job.seed} clock {host}").randint(-limit_ns, limit_ns)


@lru_cache(1024)
def _as_json(dims):
    return json.dumps([dims])


@lru_cache(1024)
def _describe(transfer):
    axis, ranks = transfer.group
    whole = max(1, int(transfer.healthy_ns * _BYTES_PER_NS[axis] / 2 / len(ranks))) * len(ranks)
    shard = whole // len(ranks)
    stats = {
        "Collective name": transfer.name,
        "Process Group Name": _number(transfer.group),
        "Process Group Ranks": _listed(ranks),
        "Group size": len(ranks),
        "In msg nelems": shard if transfer.name == "_allgather_base" else whole,
        "Out msg nelems": shard if transfer.name == "_reduce_scatter_base" else whole,
        "dtype": "BFloat16",
    }
    if transfer.peer is not None:
        stats["Dst Rank" if transfer.name == "send" else "Src Rank"] = ranks.index(transfer.peer)
    return stats


@lru_cache(1024)
def group_name(group):
    """Return what a profile calls the group."""
    return f"{_number(group)} {_listed(group.ranks)}"


def _number(group):
    """PyTorch numbers its groups, the world first."""
    number = list(_BYTES_PER_NS).index(group.axis) + 1 + len(_BYTES_PER_NS) * group.ranks[0]
    return "0" if group.axis == "world" else str(number)


def _listed(ranks):
    """PyTorch shortens a list of more than 30 ranks."""
    shown = [*ranks[:29], "...", ranks[-1]] if len(ranks) > 30 else ranks
    return f"[{', '.join(map(str, shown))}]"
