"""A small distributed training job that goes wrong on request.

    faulty_job.py FRAMEWORK [--fault KIND --rank N --step N] [--step-ms N] [--steps N] [--chores N]

RANK, WORLD_SIZE and MASTER_PORT say who it is. As its fault begins, it prints "fault", the step and
the monotonic time. Without --step, the fault begins once a file named "go" exists in the current
folder, at the step that the file names.
"""

import argparse
import ctypes
import os
import signal
import sys
import time
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path

RANK, WORLD_SIZE = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
KEPT = []


def open_shard():
    time.sleep(3600)


def tokenize():
    ctypes.PyDLL(None).sleep(3600)  # A call through PyDLL keeps the GIL.


def suspend():
    os.kill(os.getpid(), signal.SIGSTOP)


def get_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def parse_record():
    raise ValueError("bad record")


def upload_logs():
    time.sleep(2)


def cache_batch(step_s):
    KEPT.append(b"x" * int(5e6 * step_s))


def augment(step_s):
    time.sleep(0.15 * step_s)


def load_batch(seconds):
    time.sleep(seconds)


def save_checkpoint(step):
    if RANK == 0:
        time.sleep(2.5 + step % 7 / 5)


ONCE = {
    "block": open_shard,
    "gil": tokenize,
    "stop": suspend,
    "kill": get_killed,
    "raise": parse_record,
    "stall": upload_logs,
}


class Plain:
    def step(self, number, *, skips):
        import xbaton_agent

        xbaton_agent.step()

    def evaluate(self):
        time.sleep(0.02)

    def finish(self):
        pass


class PyTorch:
    """Data parallel, with a barrier in each step. Pairs of ranks also share a group."""

    def __init__(self):
        import torch

        torch.set_num_threads(1)
        self.torch, self.distributed = torch, torch.distributed
        self.distributed.init_process_group("gloo")
        pairs = [range(first, min(first + 2, WORLD_SIZE)) for first in range(0, WORLD_SIZE, 2)]
        self.pair = [self.distributed.new_group(list(each)) for each in pairs][RANK // 2]
        self.model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-3)

    def step(self, number, *, skips):
        batch = self.torch.ones(8, 32)
        self.distributed.all_reduce(batch, group=self.pair)
        self.optimizer.zero_grad()
        self.model(batch).square().mean().backward()
        if not skips:
            self.distributed.barrier()
        self.optimizer.step()

    def evaluate(self):
        time.sleep(0.02)
        with self.torch.no_grad():
            self.distributed.all_reduce(self.model.module(self.torch.ones(8, 32)))

    def finish(self):
        self.distributed.barrier()
        self.distributed.destroy_process_group()


class Jax:
    def __init__(self):
        import jax

        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
        jax.distributed.initialize(address, WORLD_SIZE, RANK, coordinator_bind_address=address)
        self.jax, self.weights = jax, jax.numpy.ones((1, 32))
        self.update = jax.pmap(lambda x: jax.lax.pmean(jax.numpy.tanh(x), "r"), axis_name="r")

    def step(self, number, *, skips):
        annotate = self.jax.profiler.StepTraceAnnotation
        with nullcontext() if number is None else annotate("train", step_num=number):
            self.weights = self.update(self.weights)
            self.weights.block_until_ready()

    def evaluate(self):
        time.sleep(0.02)
        self.step(None, skips=False)

    def finish(self):
        self.jax.distributed.shutdown()


def evaluate(model):
    for _ in range(100):
        model.evaluate()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("framework")
    parser.add_argument("--fault")
    parser.add_argument("--rank", type=int, help="The rank with the fault. By default all.")
    parser.add_argument("--step", type=int)
    parser.add_argument("--step-ms", type=float, default=20)
    parser.add_argument("--steps", type=int, help="Exit after so many.")
    parser.add_argument("--chores", type=int, help="Save and evaluate in turns, every N steps.")
    flags = parser.parse_args()
    model = {"plain": Plain, "pytorch": PyTorch, "jax": Jax}[flags.framework]()
    fault = flags.fault if flags.rank in (None, RANK) else None
    lengths_s, began_s = [], time.monotonic()
    for step in range(flags.steps) if flags.steps else count():
        if flags.step is None and fault:
            with suppress(OSError, ValueError):
                flags.step = max(step, int(Path("go").read_text()))
        is_faulty = fault and flags.step is not None and step >= flags.step
        if not is_faulty:
            lengths_s = [*lengths_s[-99:], -began_s + (began_s := time.monotonic())]
        elif step == flags.step:
            print("fault", step, time.monotonic(), flush=True)
            if fault == "uneven":
                break
            ONCE.get(fault, int)()
        if is_faulty and fault == "leak":
            cache_batch(flags.step_ms / 1000)
        if is_faulty and fault == "slow":
            augment(sorted(lengths_s)[len(lengths_s) // 2])
        load_batch(flags.step_ms / 1000)
        model.step(step, skips=fault == "skip" and step == flags.step)
        if flags.chores and step % (2 * flags.chores) == flags.chores:
            save_checkpoint(step)
        elif flags.chores and step and step % (2 * flags.chores) == 0:
            evaluate(model)
    model.finish()
    print("done", flush=True)


if __name__ == "__main__":
    sys.exit(main())
