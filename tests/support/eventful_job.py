"""Jobs that record more than a budget allows, or only seem to. Arguments: KIND and its own.

Each is a generator that yields after every iteration. They obey the commands of worker.py.
"""

import ctypes
import itertools
import sys
import time
from pathlib import Path

from worker import Commands, arguments_at, quick_start, wait_for_start

import xbaton_agent
from xbaton_agent._hook import steps

WARM_UP = 4
M_MMAP_THRESHOLD = -3
# The hook reads its budget at most every 20 ms, so it reads it after each step of this length.
STEP_S = 0.025


def spans(count):
    """Make steps only for a capture, with this many spans in each. A file `wait` delays them.

    With no spans the job stands for a rank in lock-step with one that spends the budget: it makes
    its steps only once it knows the last.
    """
    orders, end_steps = arguments_at("hook.armed"), arguments_at("hook.end_step")

    def step(spans=0):
        time.sleep(STEP_S)
        for _ in range(spans):
            with xbaton_agent.span("work"):
                pass
        xbaton_agent.step()
        return 1

    number = 0
    for _ in range(WARM_UP):
        number += step()
        yield
    while order := wait_for_start(orders):
        while Path("wait").exists() or not (order["steps"] or xbaton_agent.is_recording()):
            time.sleep(0.01)
        while number < order["first_step"]:
            number += step()
        end_step = end_steps.get() if order["budget_bytes"] and not int(count) else sys.maxsize
        while (is_recording := xbaton_agent.is_recording()) or not end_steps.empty():
            if not end_steps.empty():
                end_step = end_steps.get()
            elif is_recording and number < end_step:
                number += step(int(count))
            else:  # A capture by time is stopped by the hook's own thread.
                time.sleep(0.01)


def jax_ops():
    with quick_start():
        import jax

    add, value = jax.jit(lambda x: x + 1), jax.numpy.ones(4)
    while True:
        add(value).block_until_ready()
        yield


def jax_steps():
    ops = jax_ops()
    next(ops)
    import jax

    for number in itertools.count(5000):
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            next(ops)
        if number % 3 == 0:
            with jax.profiler.StepTraceAnnotation("evaluate", step_num=number // 3):
                pass
        yield


def keras_fit():
    with quick_start():
        import keras
        import numpy as np
        import tensorflow as tf

    class Mark(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            with tf.profiler.experimental.Trace("batch"):
                between_iterations()

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((10**4, 2)), np.ones(10**4), 1, 10**6, verbose=0, callbacks=[Mark()])
    yield


def torch_ops():
    """Tiny ops flat out, as in a job that is bound by its launches."""
    torch = load_torch()
    layers = [torch.nn.Linear(4, 4) if n % 2 else torch.nn.Tanh() for n in range(100)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters())
    while True:
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
        yield


def torch_activations():
    """Few ops, and some 200 MB of activations that come and go in each step."""
    torch = load_torch()
    # A busy machine can triple a step. That would count as a pause, in which all growth is charged.
    steps._MIN_TIMEOUT_NS = 3600 * 10**9  # noqa: SLF001
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20)  # Or the recording would strand them.
    weight = torch.ones(10**6, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 1e-3)
    for step in itertools.count():
        value = weight
        for _ in range(40 + step % 20):
            value = value.sin()
        value.sum().backward()
        optimizer.step()
        yield


def torch_gradients():
    """Each step frees a gradient of 1 MB, whose place the profiler's records then split."""
    torch = load_torch()
    model = torch.nn.Linear(512, 512)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    while True:
        model(torch.randn(16, 512)).sum().backward()
        optimizer.step()
        yield


def load_torch():
    with quick_start():
        import torch
        import torch._dynamo  # An optimizer would load it.

    torch.set_num_threads(1)
    return torch


def between_iterations():
    """Work flat out only during a capture."""
    if next(iterations) == WARM_UP - 1:
        print("ready", flush=True)
    if not commands.run_one():
        sys.exit()
    if not xbaton_agent.is_recording():
        time.sleep(STEP_S)


if __name__ == "__main__":
    commands, iterations = Commands(), itertools.count()
    for _ in globals()[sys.argv[1]](*sys.argv[2:]):
        between_iterations()
