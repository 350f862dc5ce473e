"""The histories of a large PyTorch job with one fault, as its agents would give them.

    job = RecordedHistories(10_000, "blocked", culprit=4242)
    for host in job.hosts:
        histories = job.histories_of(host)  # One for each rank. The first has the host's counters.

A few processes are run on virtual time, through the agent's own logs. Each rank gets a copy of the
one that does what it does, with its own rank, GPU and positions in its process groups.

A host is one tensor-parallel group. The hosts form a few pipeline stages, each with data-parallel
replicas. Unless the job is healthy, its first replica writes a checkpoint every five minutes.
"""

import random
import signal
import time
from functools import cache
from typing import Literal, get_args

from tests.support.virtual_process import MB, S, VirtualProcess
from xbaton_protos.counters_pb2 import HostHistory
from xbaton_protos.history_pb2 import Ending, Frame, Group, History, Look, Operation, Ranks
from xbaton_xspace._format.counters import DRIVER, HOST, CounterTable, Device
from xbaton_xspace._format.history import move_instants

Fault = Literal[
    "blocked", "gil", "dead", "lost_host", "cycle", "everyone_present",
    "crash", "stall", "slowdown", "leak", "hot_gpu", "healthy",
]  # fmt: skip
FAULTS: tuple[Fault, ...] = get_args(Fault)
RANKS_PER_HOST = 8

_HANGS = FAULTS[:6]
_SINCE_S, _RUN_S, _HANG_S, _STALL_S, _CHECKPOINT_S = 600, 720, 30, 8, 12
_CHECKPOINTS_AT_S, _STALL_AT_S, _DRIFT_AT_S = (200, 500), 600, 560
# How many processes and hosts with different noise there are.
_VARIANTS = 3

_TORCH, _MEGATRON = "/opt/venv/lib/python3.11/site-packages/torch/", "/job/megatron/"
_LOOP = [("train_step", "training.py"), ("train", "training.py"), ("pretrain", "training.py")]
_LAYERS = "linear", "mlp", "attention", "layer", "block", "gpt_model"
# Where a process can be: its own function, and the collective that this has called, if any.
_PLACES = {
    "read_shard": ("read_shard", None),
    "tokenize": ("tokenize", None),
    "write": ("write_checkpoint", None),
    "await_checkpoint": ("save_checkpoint", "barrier"),
    "tensor": ("reduce_from_region", "all_reduce"),
    "pipeline": ("recv_forward", "recv"),
    "data": ("finish_grad_sync", "reduce_scatter_tensor"),
    "default_pg": ("clip_grad_norm", "all_reduce"),
}


class RecordedHistories:
    def __init__(
        self,
        ranks: int,
        fault: Fault = "blocked",
        culprit: int = 0,
        *,
        step_s: float = 1,
        taken_at_ns: int | None = None,
    ) -> None:
        """`taken_at_ns` is the instant of the diagnosis, by default now."""
        if ranks % RANKS_PER_HOST or not 0 <= culprit < ranks:
            raise ValueError(f"ranks must be a multiple of {RANKS_PER_HOST}, and hold the culprit")
        self.ranks, self.fault, self.culprit = ranks, fault, culprit
        self._step_s, self._taken_ns = step_s, taken_at_ns or time.time_ns()
        hosts = ranks // RANKS_PER_HOST
        self._stages = next((each for each in (5, 4, 3, 2) if hosts % each == 0), 1)
        self._stage_size = ranks // self._stages
        lost = culprit // RANKS_PER_HOST if fault == "lost_host" else None
        self.hosts = [each for each in range(hosts) if each != lost]
        """The numbers of the hosts that answer. Host n has the ranks from 8 n on."""

    def histories_of(self, host: int) -> list[History]:
        first = host * RANKS_PER_HOST
        histories = [self._history_of(first + local) for local in range(RANKS_PER_HOST)]
        is_hot = self.fault == "hot_gpu" and host == self.culprit // RANKS_PER_HOST
        hot_gpu = self.culprit - first if is_hot else None
        histories[0].host.CopyFrom(_counters(host % _VARIANTS, hot_gpu, self._taken_ns))
        gpus = (each for each in histories[0].host.devices if each.kind == "gpu")
        for gpu, history in zip(gpus, histories, strict=True):
            gpu.id = history.process.gpus[0]
        return histories

    def _history_of(self, rank: int) -> History:
        saving = "write" if rank % self._stage_size < RANKS_PER_HOST else "await_checkpoint"
        stuck, variant = self._stuck_in(rank), rank % _VARIANTS
        history = History()
        history.CopyFrom(_run(self.fault, saving, stuck, variant, self._step_s, self._taken_ns))
        process = history.process
        process.rank, process.world_size, process.pid = rank, self.ranks, 4000 + rank
        process.gpus.append(f"GPU-{rank:08x}-7c1e-42d5-9b0a-5e8f3a61d2c4")
        for pause in process.pauses:
            is_fault = not pause.end_at_ns or pause.end_at_ns - pause.start_at_ns < 11 * S
            groups = self._groups(rank, pause.step, stuck if is_fault else saving)
            for look in [*pause.looks, *(() if pause.end_at_ns else process.present)]:
                look.groups.extend(groups if look.state == Look.ANSWERED else ())
        return history

    def _stuck_in(self, rank: int) -> str:
        """Where a rank is while the culprit holds the job up."""
        if self.fault == "everyone_present":
            return "default_pg"
        if rank == self.culprit:
            return "default_pg" if self.fault == "cycle" else "read_shard"
        if rank // RANKS_PER_HOST == self.culprit // RANKS_PER_HOST:
            return "tensor"
        own, culprits = (each % self._stage_size // RANKS_PER_HOST for each in (rank, self.culprit))
        return "pipeline" if own == culprits else "data"

    def _groups(self, rank: int, step: int, place: str) -> list[Group]:
        size, local = self._stage_size, rank % RANKS_PER_HOST
        members = {
            "default_pg": range(self.ranks),
            "tensor": range(rank - local, rank - local + RANKS_PER_HOST),
            "data": range(rank // size * size + local, (rank // size + 1) * size, RANKS_PER_HOST),
            "pipeline": range(rank % size, self.ranks, size),
        }
        # A rank that waits for its replicas has also queued the reduction of the gradients' norm.
        busy = {"await_checkpoint": ["default_pg"], "data": ["data", "default_pg"]}
        pending = busy.get(place, [place])
        groups = []
        for kind in sorted(members, key=[*pending, *members].index):
            ranks, done = members[kind], step * (96 if kind == "tensor" else 4)
            group = Group(name=f"{kind}-{ranks.start}", description=kind, completed=done)
            group.members.append(Ranks(first=ranks.start, count=len(ranks), stride=ranks.step))
            group.enqueued = done + (kind in pending)
            if kind in pending:
                group.pending.append(Operation(number=done + 1))
            if kind == place == "pipeline":
                group.pending[0].is_transfer = True
                group.pending[0].peer = rank + (size if rank < self.culprit else -size)
            groups.append(group)
        return groups


class _Trainer(VirtualProcess):
    def __init__(self, variant: int) -> None:
        super().__init__()
        self.chance = random.Random(variant)
        self.is_silent = False
        self.log.pauses.loop = _stack("step", None, 0)

    def look(self, now_ns: int, function: str) -> Look:
        if function == "step":
            collective = "all_reduce" if self.chance.random() < 0.3 else None
            stack = _stack("forward", collective, self.chance.randrange(24))
        else:
            stack = _stack(*_PLACES[function], 0)
        state = Look.SILENT if self.is_silent else Look.ANSWERED
        return Look(at_ns=now_ns, stack=stack, state=state, holds_gil=self.is_silent)

    def train(self, fault: Fault, saving: str, stuck: str, step_s: float, for_s: float) -> None:
        began_ns, is_culprit = self.now_ns, stuck == "read_shard"
        pauses = [(at_s, _CHECKPOINT_S, saving) for at_s in _CHECKPOINTS_AT_S if fault != "healthy"]
        pauses += [(_STALL_AT_S, _STALL_S, stuck)] if fault == "stall" else []
        # All ranks keep in step, so only a step's end differs between them.
        late_s = 0.0
        while (age_s := (self.now_ns - began_ns) / S - late_s) < for_s - step_s / 2:
            if pauses and age_s > pauses[0][0] - step_s / 2:
                self.spend(*pauses.pop(0)[1:])
            has_drifted = age_s > _DRIFT_AT_S - step_s / 2
            if fault == "slowdown" and has_drifted:
                self.spend(step_s / 2, "tokenize" if is_culprit else stuck)
            leak_bytes = 4 * MB if fault == "leak" and has_drifted else 0
            self.memory_bytes += leak_bytes + self.chance.randrange(-MB // 10, MB // 10)
            earlier_s, late_s = late_s, self.chance.uniform(0, step_s / 50)
            self.steps(1, step_s + late_s - earlier_s)


@cache
def _run(fault: Fault, saving: str, stuck: str, variant: int, step_s: float, at_ns: int) -> History:
    """Run one process, which is in `saving` during checkpoints and in `stuck` during the fault."""
    trainer, is_culprit = _Trainer(variant), stuck == "read_shard"
    taken_ns = trainer.now_ns + _RUN_S * S
    is_halted = fault in _HANGS or fault == "crash"
    trainer.train(fault, saving, stuck, step_s, _RUN_S - (_HANG_S if is_halted else 2 * step_s))
    trainer.is_silent = fault == "gil" and is_culprit
    if fault in ("dead", "crash") and is_culprit:
        trainer.log.end(Ending(at_ns=trainer.now_ns + S // 10, status=-signal.SIGKILL))
    elif fault == "crash":
        error = "DistBackendError: NCCL error: remote process exited"
        trainer.log.end(Ending(at_ns=trainer.now_ns + S, is_orderly=True, exception=error))
    place = stuck if is_halted else "step"
    trainer.spend((taken_ns - trainer.now_ns) / S, place)
    process = trainer.history(start_ns := taken_ns - _SINCE_S * S)
    process.program, process.framework, process.folder = "pretrain_gpt.py", "pytorch", "/job"
    for ago in () if trainer.log.ending else (2, 1, 0) if is_halted else (0,):
        process.present.append(trainer.look(taken_ns - ago * S // 10, place))
    history = History(start_at_ns=start_ns, taken_at_ns=taken_ns, process=process)
    move_instants(history, (at_ns - taken_ns).__add__)
    return history


@cache
def _stack(function: str, collective: str | None, line: int) -> list[Frame]:
    """About 25 frames, as in a transformer's forward pass."""
    frames = [(collective, f"{_TORCH}distributed/distributed_c10d.py")] if collective else []
    frames.append((function, f"{_MEGATRON}{function}.py"))
    for layer in _LAYERS:
        frames.append(("forward", f"{_MEGATRON}core/transformer/{layer}.py"))
        calls = "_call_impl", "_wrapped_call_impl"
        frames += ((name, f"{_TORCH}nn/modules/module.py") for name in calls)
    frames += ((name, f"{_MEGATRON}{file}") for name, file in _LOOP)
    stack = [Frame(function=name, file=file, line=100 + len(file)) for name, file in frames]
    stack[bool(collective)].line += line
    stack[-len(_LOOP)].line += len(function)
    return [*stack, Frame(function="<module>", file="/job/pretrain_gpt.py", line=245)]


@cache
def _counters(variant: int, hot_gpu: int | None, taken_ns: int) -> HostHistory:
    """A host with eight GPUs at their power cap, and as many InfiniBand ports."""
    chance, table = random.Random(variant), CounterTable.starting_at(taken_ns - _SINCE_S * S)
    for second in range(_SINCE_S):
        row = {HOST: {"cpu_busy_percent": chance.uniform(20, 40), "memory_gb": 400.0}}
        row[DRIVER] = {"silent_percent": 0}
        for index in range(RANKS_PER_HOST):
            gpu = Device("gpu", f"GPU-{index}", f"GPU {index}", "NVIDIA H100 80GB HBM3")
            row[gpu] = _gpu_values(chance, is_hot=index == hot_gpu and second > _SINCE_S - 100)
            port = Device("port", f"mlx5_{index}/1", f"InfiniBand port mlx5_{index}/1", "MT4129")
            row[port] = {key: chance.uniform(2000, 9000) for key in ("sent_mb_s", "received_mb_s")}
            row[port] |= {"rate_gbit_s": 400, "best_rate_gbit_s": 400, "down_percent": 0}
            row[port] |= {"link_errors": 0, "link_downs": 0}
        table.append(table.bounds_ns[0] + (second + 1) * S - chance.randrange(10**6), row)
    return table.as_history()


def _gpu_values(chance: random.Random, *, is_hot: bool) -> dict[str, float]:
    mhz = 900 if is_hot else 1980 - 15 * round(min(50, chance.expovariate(1 / 8)))
    busy = chance.randrange(85, 101) if chance.random() < 0.95 else chance.randrange(50)
    quiet = "lost_percent", "slowed_percent", "ecc_errors", "pcie_replays", "nvlinks_down"
    return {
        **dict.fromkeys([*quiet, "nvlink_errors", "nvlink_recoveries"], 0),
        **dict.fromkeys(["pcie_generation", "max_pcie_generation"], 5),
        **dict.fromkeys(["pcie_lanes", "max_pcie_lanes"], 16),
        **dict.fromkeys(["sm_mhz", "busy_sm_mhz"] if busy >= 50 else ["sm_mhz"], mhz),
        "busy_percent": busy,
        "memory_gb": 71.3,
        "max_sm_mhz": 1980,
        "memory_mhz": 2619,
        "power_w": round(chance.uniform(450, 700), 3),
        "power_limit_w": 700,
        "capped_percent": chance.uniform(0, 100) * (mhz < 1980),
        "hot_percent": 100 * is_hot,
    }
