"""One rank of the JAX job in notebook.ipynb. It makes no call to xbaton.

Rank 1 has a slow input pipeline. It reads orders from standard input: "fix" mends the pipeline,
and "stall" holds one step up. The rank ends when its standard input closes.
"""

import itertools
import os
import queue
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
WIDTH, BATCH, WARM_UP_STEPS = 256, 128, 5


@jax.jit
def train_step(weights: jax.Array, batch: jax.Array) -> jax.Array:
    def loss(weights: jax.Array) -> jax.Array:
        return jnp.mean((jnp.tanh(batch @ weights) - batch) ** 2)

    return weights - 0.1 * jax.grad(loss)(weights)


def read_batch() -> np.ndarray:
    time.sleep(0.02)
    return np.random.default_rng().standard_normal((BATCH, WIDTH), np.float32)


def augment(samples: np.ndarray) -> np.ndarray:
    time.sleep(0.06)
    return samples


def upload_logs() -> None:
    time.sleep(2)


def train(orders: queue.SimpleQueue[str]) -> None:
    mesh = Mesh(np.array(jax.devices()), ("data",))
    by_rank = NamedSharding(mesh, PartitionSpec("data"))
    weights = jax.device_put(np.eye(WIDTH, dtype=np.float32), NamedSharding(mesh, PartitionSpec()))
    is_slow = RANK == 1
    for step in itertools.count():
        order = None if orders.empty() else orders.get()
        is_slow &= order != "fix"
        with jax.profiler.StepTraceAnnotation("train", step_num=step):
            samples = read_batch()
            if is_slow:
                samples = augment(samples)
            if order == "stall":
                upload_logs()
            batch = jax.make_array_from_process_local_data(by_rank, samples)
            weights = train_step(weights, batch).block_until_ready()
        if order or step == WARM_UP_STEPS:
            print("done", flush=True)


def read_orders(orders: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        orders.put(line.strip())
    os._exit(0)


if __name__ == "__main__":
    orders = queue.SimpleQueue[str]()
    threading.Thread(target=read_orders, args=[orders], daemon=True).start()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    rendezvous = os.environ["RENDEZVOUS"]
    jax.distributed.initialize(
        rendezvous,
        WORLD_SIZE,
        RANK,
        cluster_detection_method="deactivate",
        coordinator_bind_address=rendezvous,
    )
    train(orders)
