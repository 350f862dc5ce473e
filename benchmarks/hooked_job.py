"""A PyTorch job that times itself. Each line of input names a measurement, and gets JSON back."""

import gc
import json
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks

import xbaton_agent

torch.set_num_threads(1)
MODEL = torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(24)))
OPTIMIZER = torch.optim.SGD(MODEL.parameters(), 1e-4)
BATCH, LARGE_BATCH = torch.ones(32, 128), torch.ones(512, 128)


def step_ms(batch: torch.Tensor = BATCH) -> float:
    began = time.perf_counter()
    OPTIMIZER.zero_grad()
    MODEL(batch).square().mean().backward()
    OPTIMIZER.step()
    return 1000 * (time.perf_counter() - began)


def idle(steps: int) -> dict[str, float]:
    """Time the hook's own call within real steps, since whole steps vary by more than it costs."""
    ((key, ours),), extra = hooks.items(), []

    def timed(*arguments: object) -> None:
        entered = time.perf_counter()
        ours(*arguments)
        extra.append(1000 * (time.perf_counter() - entered))

    hooks[key], began, others_s = timed, time.perf_counter(), _other_threads_s()
    times = [step_ms(LARGE_BATCH) for _ in range(steps)]
    hooks[key] = ours
    return {
        "step_ms": statistics.median(times),
        "extra_ms": statistics.fmean(extra),
        "thread_share": (_other_threads_s() - others_s) / (time.perf_counter() - began),
    }


def keep_stepping(seconds: int) -> None:
    end_s = time.monotonic() + seconds
    while time.monotonic() < end_s:
        step_ms(LARGE_BATCH)


def meters_ns(count: int) -> float:
    """What timing a batch and a garbage collection adds, of which a step has about one each."""
    batches = iter(torch.utils.data.DataLoader(range(2 * count), batch_size=None))
    fetch = type(batches).__next__

    def median_ns(work: Callable[[], object]) -> float:
        return 1e9 * statistics.median(timeit.repeat(work, number=1, repeat=count))

    loader_ns = median_ns(lambda: fetch(batches)) - median_ns(lambda: fetch.__wrapped__(batches))
    with_callbacks_ns, callbacks = median_ns(lambda: gc.collect(0)), gc.callbacks[:]
    gc.callbacks.clear()
    collector_ns = with_callbacks_ns - median_ns(lambda: gc.collect(0))
    gc.callbacks += callbacks
    return loader_ns + collector_ns


def span_ns(count: int) -> float:
    began = time.perf_counter_ns()
    for _ in range(count):
        with xbaton_agent.span("load"):
            pass
    return (time.perf_counter_ns() - began) / count


def bare_stall_ms(steps: int) -> float:
    gc.collect()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler = torch.profiler.profile()
        profiler.start()
        for _ in range(steps):
            step_ms()
        began = time.perf_counter()
        profiler.stop()
        profiler.export_chrome_trace(file.name)
        return 1000 * (time.perf_counter() - began)


def our_stall_ms(steps_after: int) -> float:
    """How much longer than the median the longest step takes, during and after a capture."""
    gc.collect()  # Or this trace would need fresh memory beside the last one's.
    # A capture picks its first step from the last few steps' lengths, which must hold no pause.
    times = [step_ms() for _ in range(10)]
    print(json.dumps("stepping"), flush=True)
    while not xbaton_agent.is_recording():
        times.append(step_ms())
    while xbaton_agent.is_recording():
        times.append(step_ms())
    times += (step_ms() for _ in range(steps_after))
    return max(times) - statistics.median(times)


def _other_threads_s() -> float:
    """The CPU time of the hook's thread. Gloo's threads have names of their own."""
    main = Path(f"/proc/self/task/{os.getpid()}")
    name = (main / "comm").read_text()
    ours = (each for each in main.parent.iterdir() if (each / "comm").read_text() == name)
    return (
        sum(int((each / "schedstat").read_text().split()[0]) for each in ours if each != main) / 1e9
    )


if __name__ == "__main__":
    # With a process group, the hook also counts each step's collectives.
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    for _ in range(50):
        step_ms()
    print("ready", flush=True)
    for name, number in map(str.split, sys.stdin):
        print(json.dumps(globals()[name](int(number))), flush=True)
