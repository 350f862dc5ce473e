"""One rank of a real data-parallel JAX or PyTorch job that mostly sleeps, with faults on request.

Run as `lockstep.py FRAMEWORK FOLDER RENDEZVOUS`, with RANK and WORLD_SIZE set. Each step it reads
FOLDER/fault.json, and writes to FOLDER/truth-RANK how long the fault really took.
"""

import itertools
import json
import os
import sys
import threading
import time
from pathlib import Path

LOAD_S = 0.06
STALL_EVERY = 3
RANK, WORLD_SIZE = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


class Jax:
    def __init__(self, folder, rendezvous):
        import jax
        import numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(
            rendezvous,
            WORLD_SIZE,
            RANK,
            cluster_detection_method="deactivate",
            coordinator_bind_address=rendezvous,
        )
        rows = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
        batch = jax.make_array_from_process_local_data(rows, np.ones((32, 64), np.float32))
        gradient = jax.jit(jax.grad(lambda weights, batch: jax.numpy.tanh(batch @ weights).mean()))
        square, weights = jax.jit(lambda x: x @ x), np.eye(64, dtype=np.float32)
        matrix = jax.device_put(np.ones((256, 256), np.float32), jax.local_devices()[0])
        self.train = lambda: gradient(weights, batch).block_until_ready()
        self.compute = lambda: square(matrix).block_until_ready()
        self.scope = jax.profiler.TraceAnnotation
        self.step = lambda number: jax.profiler.StepTraceAnnotation("train", step_num=number)


class PyTorch:
    def __init__(self, folder, rendezvous):
        import contextlib

        import torch

        torch.set_num_threads(1)
        torch.distributed.init_process_group(
            "gloo", f"file://{folder}/store", None, WORLD_SIZE, RANK
        )
        layers = torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
        self._model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
        self._optimizer = torch.optim.SGD(self._model.parameters(), 0.001)
        self._batch, matrix = torch.ones(32, 64), torch.ones(256, 256)
        self.compute = lambda: matrix @ matrix
        self.scope = torch.profiler.record_function
        self.step = lambda _: contextlib.nullcontext()

    def train(self):
        self._optimizer.zero_grad()
        self._model(self._batch).mean().backward()
        self._optimizer.step()


def inject_fault(job, kind, fault, number):
    """Carry out the fault if it is of this kind and for this rank, and return its seconds."""
    if (fault.get("kind"), fault.get("rank")) != (kind, RANK):
        return 0
    began = time.perf_counter()
    if kind == "compute":
        while time.perf_counter() - began < fault["seconds"]:
            job.compute()
    elif kind == "input" or number % STALL_EVERY == 0:
        time.sleep(fault["seconds"])
    return time.perf_counter() - began


def main(framework, folder, rendezvous):
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    job = {"jax": Jax, "pytorch": PyTorch}[framework](folder, rendezvous)
    job.compute()
    with Path(folder, f"truth-{RANK}").open("w", buffering=1) as truth:
        for number in itertools.count():
            with job.step(number):
                fault = json.loads(Path(folder, "fault.json").read_text())
                with job.scope("load_batch"):
                    time.sleep(LOAD_S)
                    lost_s = inject_fault(job, "input", fault, number)
                lost_s += inject_fault(job, "compute", fault, number) + inject_fault(
                    job, "stall", fault, number
                )
                print(number, lost_s, file=truth)
                job.train()
            if number == 3:
                print("ready", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
