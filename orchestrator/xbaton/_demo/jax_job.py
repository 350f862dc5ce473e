"""One rank of the demo's JAX job: data-parallel training, with an all-reduce in every step.

The training code makes no call to xbaton.
Run as `python -m xbaton._demo.jax_job RANK WORLD_SIZE RENDEZVOUS LOAD_MS`.
"""

import itertools
import queue
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xbaton._demo.parent import follow_parent, say_ready

_WIDTH = 256
_BATCH = 128


@jax.jit
def train_step(weights: jax.Array, batch: jax.Array) -> jax.Array:
    def loss(weights: jax.Array) -> jax.Array:
        return jnp.mean((jnp.tanh(batch @ weights) - batch) ** 2)

    updated: jax.Array = weights - 0.1 * jax.grad(loss)(weights)
    return updated


def fetch_shard() -> bytes:
    """Block for good, as a read from a dead file server does."""
    replies = queue.SimpleQueue[bytes]()
    return replies.get()


def train(rank: int, load_s: float, must_hang: threading.Event) -> None:
    mesh = Mesh(np.array(jax.devices()), ("data",))
    samples = np.random.default_rng(rank).standard_normal((_BATCH, _WIDTH), np.float32)
    by_rank = NamedSharding(mesh, PartitionSpec("data"))
    batch = jax.make_array_from_process_local_data(by_rank, samples)
    weights = jax.device_put(np.eye(_WIDTH, dtype=np.float32), NamedSharding(mesh, PartitionSpec()))
    for step in itertools.count():
        with jax.profiler.StepTraceAnnotation("train", step_num=step):
            with jax.profiler.TraceAnnotation("load_batch"):
                time.sleep(load_s)
                if must_hang.is_set():
                    fetch_shard()
            weights = train_step(weights, batch).block_until_ready()
        if step == 2:
            say_ready()


def main(rank: str, world_size: str, rendezvous: str, load_ms: str) -> None:
    must_hang = follow_parent()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        rendezvous,
        int(world_size),
        int(rank),
        cluster_detection_method="deactivate",
        coordinator_bind_address=rendezvous,
    )
    train(int(rank), int(load_ms) / 1000, must_hang)


if __name__ == "__main__":
    main(*sys.argv[1:])
