"""What each rank does in a step, as PyTorch would do it: the host launches, and streams run.

A collective runs on its group's stream, after the compute kernels that were launched before it.
The compute stream waits for it at once (tensor and expert parallel, receives), when it needs the
result (prefetched all-gathers), before the optimizer (gradients), or never (sends).
"""

import random
import statistics
from collections import Counter, defaultdict
from contextlib import contextmanager
from typing import NamedTuple

from tests.support.schedules.engine import Meeting, Task, play
from tests.support.schedules.jobs import US, Group

COMPUTE_STREAM = "compute"
TOKENS, HIDDEN = 4096, 4096


class Op(NamedTuple):
    name: str
    kernel: str


ATTENTION = Op("aten::_flash_attention_forward", "void pytorch_flash::flash_fwd_kernel<128, 64>")
ATTENTION_BACKWARD = Op("aten::_flash_attention_backward", "void pytorch_flash::flash_bwd_kernel")
LINEAR = Op("aten::addmm", "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64")
LINEAR_BACKWARD = Op("aten::mm", "sm90_xmma_gemm_bf16bf16_bf16f32_f32_nt_n_tilesize128x256x64")
HEAD = Op("aten::_log_softmax", "void at::native::cunn_SoftMaxForward<8, c10::BFloat16>")
HEAD_BACKWARD = Op("aten::_log_softmax_backward_data", "void at::native::cunn_SoftMaxBackward<8>")
ADAM = Op("aten::_fused_adamw_", "void at::native::multi_tensor_apply_kernel<FusedAdamMathFunctor>")
COPY = Op("aten::copy_", "Memcpy HtoD (Pinned -> Device)")


class Transfer(NamedTuple):
    name: str
    """As in Kineto's "Collective name"."""
    group: Group
    healthy_ns: float
    peer: int | None


class Launch(NamedTuple):
    thread: str
    call: Task
    stream: object
    kernel: Task
    what: Op | Transfer
    dims: tuple


class Scope(NamedTuple):
    """An event around the host's tasks from `first` to `last`."""

    kind: str
    """step, annotation, op, runtime, frame or collector."""
    name: str
    first: Task
    last: Task


class Run:
    """A job, played with a fault. Runs of one job have the same noise, whatever their faults."""

    def __init__(self, job, fault):
        self.job, self.fault = job, fault
        self._meetings, self._sends = {}, defaultdict(lambda: Task(0))
        self._noise = random.Random(job.seed)
        self.ranks = [Program(self, rank) for rank in range(job.layout.size)]
        play([queue for each in self.ranks for queue in (each.host, *each.streams.values())])

    @property
    def mean_step_ns(self):
        totals_ns = (each.host[-1].end_ns - each.recorded_from.start_ns for each in self.ranks)
        return statistics.fmean(totals_ns) / self.job.steps

    def meeting(self, key, transfer, members):
        if key not in self._meetings:
            fault = self.fault
            factor = fault.transfer_factor * self._noise.lognormvariate(0, self.job.transfer_noise)
            if transfer.group in fault.slow_groups or any(r in members for r in fault.slow_links):
                factor *= fault.slow_factor
            self._meetings[key] = Meeting(len(members), int(transfer.healthy_ns * factor))
        return self._meetings[key]

    def buffered_send(self, key):
        """Return the sender's kernel, for which the receiver may ask first."""
        return self._sends[key]


class Program:
    def __init__(self, run, rank):
        self.rank, self.host, self.streams = rank, [], defaultdict(list)
        self.launches, self.scopes = [], []
        self._run, self._job, self._fault, self._layout = run, run.job, run.fault, run.job.layout
        self._stage = self._layout.stage(rank)
        self._noise = random.Random(f"{run.job.seed} {rank}")
        self._host_noise = random.Random(self._noise.random())
        self._speed = self._noise.gauss(1, 0.004) * run.fault.kernel_factors.get(rank, 1)
        self._calls, self._awaited, self._gradients = Counter(), [], []
        self._thread, self._queue_depth = "main", None
        self._train_step(0)
        if self._job.synchronises == "never":
            # The host runs ahead until CUDA's launch queue is full, which takes a step to settle.
            self._queue_depth = len(self.launches) // 3
            self._train_step(0)
        self.launches_before, self.scopes, warm_up = len(self.launches), [], len(self.host)
        with self._scope("frame", "<module>"):
            for step in range(1, self._job.steps + 1):
                self._train_step(step)
        self.recorded_from = self.host[warm_up]

    def _train_step(self, step):
        self._step, job = step, self._job
        with self._scope("step", str(step)):
            self._load()
            with self._scope("frame", "train_step"):
                self._pause()
                self._kernel(COPY, job.kernel_ns / 100, (TOKENS,))
                self._one_forward_one_backward()
                self._awaited += self._gradients
                self._gradients = []
                if len(self._layout.axes) > 1 or job.seed % 2:  # The gradients' norm, or the loss.
                    self._awaited.append(self._collective("allreduce", "world"))
                if job.synchronises == "before":
                    self._read_scalar()
                with self._scope("annotation", "Optimizer.step#AdamW.step"):
                    self._kernel(ADAM, 0.15 * job.kernel_ns * job.layers, (HIDDEN, HIDDEN))
                if job.synchronises == "after":
                    self._read_scalar()

    def _load(self):
        pause = self._fault.pauses.get((self._step, self.rank))
        extra_ns = pause.duration_ns if pause and pause.cause == "loader" else 0
        name = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
        with self._scope("frame", "batches"), self._scope("annotation", name):
            self._host(self._job.load_ns * self._noise.uniform(0.7, 1.3) + extra_ns)

    def _pause(self):
        pause = self._fault.pauses.get((self._step, self.rank))
        if pause is None or pause.cause == "loader":
            return
        if pause.cause == "compiler":
            with self._scope("annotation", "_compile.compile_inner (dynamo_timed)"):
                self._host(0.3 * pause.duration_ns)
                with self._scope("annotation", "OutputGraph.call_user_compiler (dynamo_timed)"):
                    self._host(0.7 * pause.duration_ns)
        else:
            with self._scope("collector" if pause.cause == "collector" else "frame", pause.cause):
                self._host(pause.duration_ns)

    def _one_forward_one_backward(self):
        count = self._job.microbatches
        ahead = min(count, self._layout.pipeline - 1 - self._stage)
        for turn in range(count + ahead):
            if turn < count:
                self._forward(turn)
            if turn >= ahead:
                self._thread = "autograd"
                self._backward(turn - ahead)
                self._thread = "main"

    def _forward(self, microbatch):
        self._exchange("recv", -1)
        gathers = self._layout.is_sharded and microbatch == 0
        for _ in self._layers(gathers=gathers):
            self._attention(ATTENTION, microbatch, 0.8)
            self._feed_forward(LINEAR, microbatch, 1.2)
        self._head(HEAD, 1)
        self._exchange("send", 1)

    def _backward(self, microbatch):
        layout = self._layout
        self._exchange("recv", 1)
        self._head(HEAD_BACKWARD, 2)
        for _ in self._layers(gathers=layout.is_sharded and layout.pipeline == 1):
            self._feed_forward(LINEAR_BACKWARD, microbatch, 2.2)
            self._attention(ATTENTION_BACKWARD, microbatch, 1.8)
            if layout.data > 1 and microbatch == self._job.microbatches - 1:
                name = "_reduce_scatter_base" if layout.is_sharded else "allreduce"
                waiting = self._gradients if self._fault.overlaps else self._awaited
                waiting.append(self._collective(name, "data"))
        self._exchange("send", -1)

    def _layers(self, *, gathers):
        """Yield for each layer. If `gathers`, fetch its weights while the one before computes."""
        prefetched = None
        for layer in range(self._job.layers):
            if gathers:
                gather = prefetched or self._collective("_allgather_base", "data")
                if self._fault.overlaps and layer + 1 < self._job.layers:
                    prefetched = self._collective("_allgather_base", "data")
                else:
                    prefetched = None
                self._awaited.append(gather)
            yield layer

    def _attention(self, op, microbatch, weight):
        linear, quadratic = self._length(microbatch)
        width = self._fault.widths.get(self._stage, 1)
        dims = 1, round(TOKENS * linear), round(32 * width), 128
        self._kernel(op, weight * self._job.kernel_ns * quadratic * width, dims)
        self._blocking("allreduce", "tensor")

    def _feed_forward(self, op, microbatch, weight):
        tokens = self._length(microbatch)[0]
        tokens *= self._fault.expert_loads.get((self._step, self.rank), 1)
        width = self._fault.widths.get(self._stage, 1)
        self._blocking("all_to_allv", "expert")
        dims = round(TOKENS * tokens), round(HIDDEN * width)
        self._kernel(op, weight * self._job.kernel_ns * tokens * width, dims)
        self._blocking("all_to_allv", "expert")
        self._blocking("allreduce", "tensor")

    def _head(self, op, weight):
        if head_ns := self._fault.head_ns.get(self._stage):
            self._kernel(op, weight * head_ns, (TOKENS, 128_256), noise=random.Random(self._step))

    def _length(self, microbatch):
        key = self._step, self._layout.replica(self.rank), microbatch
        return self._fault.lengths.get(key, (1, 1))

    def _blocking(self, name, axis):
        if getattr(self._layout, axis) > 1:
            self._awaited.append(self._collective(name, axis))

    def _collective(self, name, axis):
        group = self._layout.group(axis, self.rank)
        share = 0.5 if name.startswith("_") else 1  # Each of FSDP's is half of an all-reduce.
        transfer = Transfer(name, group, share * self._job.transfer_ns[axis], None)
        self._calls[group] += 1
        meeting = self._run.meeting((group, self._calls[group]), transfer, group.ranks)
        return self._launch(transfer, axis, Task(self._tail_ns(), meeting=meeting))

    def _exchange(self, name, direction):
        """Send to, or receive from, the next stage (1) or the one before (-1), if there is one."""
        if not 0 <= self._stage + direction < self._layout.pipeline:
            return
        peer = self.rank + direction * self._layout.stage_size
        pair = (self.rank, peer) if name == "send" else (peer, self.rank)
        group = self._layout.group("pipeline", self.rank)
        transfer = Transfer(name, group, self._job.transfer_ns["pipeline"], peer)
        self._calls[pair] += 1
        key = pair, self._calls[pair]
        meeting = self._run.meeting(key, transfer, pair)
        if not self._job.buffers_sends:
            kernel = Task(self._tail_ns(), meeting=meeting)
        elif name == "send":
            kernel = self._run.buffered_send(key)
            kernel.duration_ns = meeting.transfer_ns + self._tail_ns()
        else:
            kernel = Task(self._tail_ns(), until=self._run.buffered_send(key))
        self._launch(transfer, (name, direction), kernel)
        if name == "recv":
            self._awaited.append(kernel)

    def _tail_ns(self):
        """Members leave a collective a few microseconds apart."""
        return int(self._noise.uniform(1, 6) * US)

    def _kernel(self, op, duration_ns, dims, noise=None):
        factor = self._speed * (noise or self._noise).gauss(1, self._job.kernel_noise)
        self._launch(op, COMPUTE_STREAM, Task(int(duration_ns * factor)), dims)
        self._awaited = []

    def _launch(self, what, stream, kernel, dims=()):
        is_full = self._queue_depth is not None
        oldest = self.launches[-self._queue_depth].kernel if is_full else None
        jitter = self._host_noise.uniform(0.8, 1.2)
        call = self._host(self._job.op_ns * self._fault.op_factor * jitter, until=oldest)
        computed = () if stream == COMPUTE_STREAM else self.streams[COMPUTE_STREAM][-1:]
        kernel.after = (call, *computed, *self._awaited)
        self.streams[stream].append(kernel)
        self.launches.append(Launch(self._thread, call, stream, kernel, what, dims))
        return kernel

    def _read_scalar(self):
        last = (self._awaited or self.streams[COMPUTE_STREAM])[-1]
        with self._scope("op", "aten::item"), self._scope("op", "aten::_local_scalar_dense"):
            self._host(8 * US)
            with self._scope("runtime", "cudaStreamSynchronize"):
                self._host(5 * US, until=last)

    def _host(self, duration_ns, until=None):
        self.host.append(task := Task(int(duration_ns), until=until))
        return task

    @contextmanager
    def _scope(self, kind, name):
        index = len(self.host)
        self._host(US)
        yield
        self.scopes.append(Scope(kind, name, self.host[index], self._host(US)))
