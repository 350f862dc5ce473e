"""A small JAX job with a slow function. It knows nothing of xbaton.

xbaton profile -- python examples/slow_function.py
"""

import time

import jax
import jax.numpy as jnp


@jax.jit
def train_step(weights: jax.Array, batch: jax.Array) -> jax.Array:
    return weights - 0.01 * jax.grad(lambda w: jnp.tanh(batch @ w).sum())(weights)


def log_metrics(weights: jax.Array) -> None:
    weights.block_until_ready()
    time.sleep(0.04)


def train() -> None:
    weights = batch = jnp.ones((256, 256))
    for _ in range(150):
        weights = train_step(weights, batch)
        log_metrics(weights)


train()
