"""Flax NNX on two processes that share each batch, with no annotation at all.

Started without arguments, it starts the other rank itself.
"""

import subprocess
import sys

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from logbook import Logbook

# The test gives the job a network of its own, so every port is free.
COORDINATOR = "127.0.0.1:29500"

rank = int(sys.argv[1]) if sys.argv[1:] else 0
other = None if rank else subprocess.Popen([sys.executable, __file__, "1"])
jax.distributed.initialize(COORDINATOR, num_processes=2, process_id=rank)
mesh = Mesh(np.array(jax.devices()), ("data",))


@nnx.jit
def train_step(model, optimizer, inputs):
    def loss_of(model):
        return optax.squared_error(model(inputs), inputs.sum(1, keepdims=True)).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


rngs = nnx.Rngs(0)
model = nnx.Sequential(nnx.Linear(16, 32, rngs=rngs), nnx.relu, nnx.Linear(32, 1, rngs=rngs))
optimizer = nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)
state = jax.tree.map(np.asarray, nnx.state((model, optimizer)))
nnx.update((model, optimizer), jax.device_put(state, NamedSharding(mesh, PartitionSpec())))

random, logbook = np.random.default_rng(rank), Logbook(rank)
by_rows = NamedSharding(mesh, PartitionSpec("data"))
while True:
    rows = random.standard_normal((8, 16), np.float32)
    loss = train_step(model, optimizer, jax.make_array_from_process_local_data(by_rows, rows))
    if logbook.add(loss):
        break

jax.distributed.shutdown()
sys.exit(other.wait() if other else 0)
