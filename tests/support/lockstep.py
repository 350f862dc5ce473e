"""One rank of a real data-parallel JAX or PyTorch job that mostly sleeps, with faults on request.

Run as `lockstep.py FRAMEWORK FOLDER RENDEZVOUS WORK_SECONDS`, with RANK and WORLD_SIZE set.
"""

import itertools
import sys
import time

from lockstep_faults import RANK, WORLD_SIZE, Faults, exit_with_parent, repeat_for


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
        self.update = lambda: None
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
        self.update = self._optimizer.step
        self.compute = lambda: matrix @ matrix
        self.scope = torch.profiler.record_function
        self.step = lambda _: contextlib.nullcontext()

    def train(self):
        self._optimizer.zero_grad()
        self._model(self._batch).mean().backward()


def main(framework, folder, rendezvous, work_s):
    exit_with_parent()
    job, faults = {"jax": Jax, "pytorch": PyTorch}[framework](folder, rendezvous), Faults(folder)
    job.compute()
    for number in itertools.count():
        with job.step(number):
            with faults.step(number):
                with job.scope("load_batch"):
                    if seconds := faults.seconds("input"):
                        time.sleep(seconds)
                faults.pause()
                with job.scope("forward"):
                    time.sleep(float(work_s) + faults.uneven_seconds(RANK, WORLD_SIZE))
                repeat_for(faults.seconds("compute"), job.compute)
                job.train()
            job.update()


if __name__ == "__main__":
    main(*sys.argv[1:])
