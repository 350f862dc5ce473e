"""Random lock-step jobs, in which a rank may be late and the others' wait may be called anything.

A step runs some layers. In each, a rank loads, works, and then waits for the last of its peers.
"""

import random
import string
from dataclasses import dataclass

from tests.support.traces import EPOCH_NS, built, save
from xbaton_xspace._format.builder import TraceBuilder, step_stats

MS = 10**6
UNTRACED = None

_KERNELS = (
    "sm90_gemm",
    "fusion.7",
    "void flash_fwd_kernel<128>(Params)",
    "Memcpy PtoP (Device -> Device)",
    "idle",
    "ncclDevKernel_AllReduce_Sum_f32(ncclDevComm*)",
    "void vllm::cross_device_reduce_2stage<float, 4>(int)",
)
_HOST_EVENTS = ("aten::mm", "aten::copy_", "custom::exchange", "forward", "sync", "gloo:all_reduce")


@dataclass(frozen=True)
class Job:
    seed: int
    ranks: int
    steps: int
    layers: int
    devices: int
    """The number of devices in each process. With none, the host does the work."""
    work: str
    wait: str | None
    load: str | None
    load_ms: float
    work_ms: float
    transfer_ms: float
    ends_in_collective: bool
    knows_ranks: bool
    noise: float
    late_ranks: tuple[int, ...] = ()
    lateness: float = 0
    """The late ranks' mean delay, as a share of a healthy step."""
    is_late_in_load: bool = False
    late_every: int = 1


def random_job(seed, *, is_late):
    chance = random.Random(seed)
    ranks, devices = chance.choice([2, 2, 3, 4, 8]), chance.choice([0, 1, 1, 2])
    made_up = ["".join(chance.choices(string.ascii_lowercase + "_", k=9)) for _ in range(2)]
    names = [*(_KERNELS if devices else _HOST_EVENTS), *made_up]
    work = chance.choice(names)
    lateness = {
        "late_ranks": tuple(chance.sample(range(ranks), chance.choice([1, 1, ranks // 2]))),
        "lateness": chance.choice([0.2, 0.2, chance.uniform(0.2, 2)]),
        "is_late_in_load": chance.random() < 0.4,
        "late_every": chance.choice([1, 1, 1, 3]),
    }
    return Job(
        seed=seed,
        ranks=ranks,
        steps=chance.choice([6, 12]),
        layers=chance.choice([1, 1, 2, 5]),
        devices=devices,
        work=work,
        wait=chance.choice([UNTRACED, work, chance.choice(names), chance.choice(names)]),
        load=chance.choice([UNTRACED, "load"]),
        load_ms=chance.choice([0, 2, chance.uniform(0, 60)]),
        work_ms=chance.uniform(40, 100),
        transfer_ms=chance.choice([0.5, chance.uniform(0.5, 60)]),
        ends_in_collective=chance.random() < 0.5,
        knows_ranks=chance.random() < 0.7,
        noise=chance.choice([0, 0.005, 0.02]),
        **(lateness if is_late else {}),
    )


def write(job, folder):
    chance, traces = random.Random(job.seed), [TraceBuilder() for _ in range(job.ranks)]
    workers = [(rank, each) for rank in range(job.ranks) for each in range(max(1, job.devices))]
    now_ns = EPOCH_NS
    for step in range(job.steps):
        start_ns = now_ns
        for _ in range(job.layers):
            times_ns = [_load_and_work_ns(job, chance, step, *worker) for worker in workers]
            end_ns = now_ns + max(map(sum, times_ns)) + int(job.transfer_ms * MS / job.layers)
            for (rank, device), (load_ns, work_ns) in zip(workers, times_ns, strict=True):
                line, arrival_ns = _line(job, traces[rank], device), now_ns + load_ns + work_ns
                if job.load and not device:
                    traces[rank].plane().line("main").add(job.load, now_ns, load_ns)
                line.add(job.work, now_ns + load_ns, work_ns)
                if job.wait:
                    line.add(job.wait, arrival_ns, end_ns - arrival_ns)
            now_ns = end_ns
        if job.ends_in_collective:
            name = "ncclDevKernel_AllGather(int)" if job.devices else "gloo:all_gather"
            for rank, device in workers:
                _line(job, traces[rank], device).add(name, now_ns, MS // 4)
            now_ns += MS // 4
        for trace in traces:
            trace.plane().line("main").add("train", start_ns, now_ns - start_ns, step_stats(step))
    for rank, trace in enumerate(traces if job.knows_ranks else ()):
        trace.rank, trace.world_size = rank, job.ranks
    return [save(built(it), folder / f"w{rank}.xplane.pb") for rank, it in enumerate(traces)]


def _load_and_work_ns(job, chance, step, rank, device):
    """Of a late process's devices, only the last is slow."""
    times_ms = [ms * chance.gauss(1, job.noise) for ms in (job.load_ms, job.work_ms)]
    is_slow = job.is_late_in_load or device == max(0, job.devices - 1)
    if rank in job.late_ranks and is_slow and step % job.late_every == 0:
        step_ms = job.load_ms + job.work_ms + job.transfer_ms
        times_ms[0 if job.is_late_in_load else 1] += job.lateness * step_ms * job.late_every
    return [int(ms * MS / job.layers) for ms in times_ms]


def _line(job, trace, device):
    if job.devices:
        return trace.plane(f"/device:GPU:{device}").line("Stream #7")
    return trace.plane().line("main")
