"""What sampling Python stacks costs a step, and how many samples that buys.

The hook's sampler runs in this process. Stretches of steps with and without it come in pairs, in
random order, so that a machine whose speed wanders favours neither. Both start a thread, which can
move the job to another core. That takes a quiet machine. The last figures are more direct: a loop
that only reads the clock sees each sample as a gap.
"""

import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from benchmarks.measuring import report, sized
from xbaton_agent._hook.journal import Journal
from xbaton_agent._hook.recording.sampler import StackSampler
from xbaton_agent._hook.steps import StepCounter
from xbaton_agent._hook.threads import OneShotEvent

STRETCH_S = sized(0.25, tiny=0.02)
STRETCHES = sized(400, tiny=2)
SERVER_THREADS = 32

Work = Callable[[], object]


class CountingSampler(StackSampler):
    rounds = 0
    """Of all samplers."""

    def sample(self, due_ns: int) -> None:
        CountingSampler.rounds += 1
        super().sample(due_ns)


class Sampled(NamedTuple):
    step_s: float
    cpu_share: float
    rate_hz: float


def compute() -> int:
    """Hold the GIL."""
    return sum(each * each for each in range(50_000))


def pytorch_step() -> Work:
    import torch

    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model, batch = torch.nn.TransformerEncoder(layer, 2), torch.ones(4, 16, 32)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


@contextmanager
def idle_threads(count: int) -> Iterator[None]:
    done = threading.Event()
    for _ in range(count):
        threading.Thread(target=done.wait).start()
    try:
        yield
    finally:
        done.set()


def mean_step_s(work: Work) -> float:
    began, count = time.perf_counter(), 0
    while (elapsed_s := time.perf_counter() - began) < STRETCH_S or not count:
        work()
        count += 1
    return elapsed_s / count


def sampled(work: Work, *, has_steps: bool, is_on: bool = True) -> Sampled:
    steps, ended, cpu_s = StepCounter(journal := Journal()), OneShotEvent(), []
    if has_steps:
        steps.count(None)
    if is_on:  # Otherwise the sampler only waits.
        journal.open()
    sampler, CountingSampler.rounds = CountingSampler(steps, journal), 0

    def run() -> None:
        began_s = time.thread_time()
        sampler.run(ended)
        cpu_s.append(time.thread_time() - began_s)

    (thread := threading.Thread(target=run)).start()
    began = time.perf_counter()
    step_s = mean_step_s(work)
    elapsed_s = time.perf_counter() - began
    ended.set()
    thread.join()
    return Sampled(step_s, cpu_s[0] / elapsed_s, sampler.rounds / elapsed_s)


def measure(what: str, work: Work, *, has_steps: bool = True) -> None:
    work()
    stretches, added = [], []
    for _ in range(STRETCHES):
        order = random.sample([True, False], 2)
        pair = {is_on: sampled(work, has_steps=has_steps, is_on=is_on) for is_on in order}
        stretches.append(pair[True])
        added.append(100 * (pair[True].step_s / pair[False].step_s - 1))
    added.sort()
    # The median's 95% confidence interval, which needs no assumption about the noise.
    margin = min(round(len(added) ** 0.5), (len(added) - 1) // 2)
    low, high = added[(len(added) - 1) // 2 - margin], added[len(added) // 2 + margin]
    label, median = f"{what}: added to a step", statistics.median(added)
    print(f"{label:<58}{median:>9.2f} %   within {low:.2f} to {high:.2f}")
    report("  The sampler's CPU time", (100 * each.cpu_share for each in stretches), "%")
    rate_hz = statistics.fmean(each.rate_hz for each in stretches)
    print(f"{'  Samples a second':<58}{rate_hz:>9.0f}")


def measure_gaps(what: str, depth: int) -> None:
    gaps_s: list[float] = []

    def spin(depth: int) -> None:
        if depth:
            return spin(depth - 1)
        seen, earlier = CountingSampler.rounds, time.perf_counter()
        last = earlier
        end = last + STRETCHES * STRETCH_S / 10
        while last < end or not gaps_s:  # The sampler runs until we return.
            rounds, now = CountingSampler.rounds, time.perf_counter()
            if rounds > seen:  # The gap came in this turn of the loop, or at the end of the last.
                gaps_s.append(now - earlier)
            seen, earlier, last = rounds, last, now
        return None

    rate_hz = sampled(partial(spin, depth), has_steps=True).rate_hz
    gap_us = report(f"{what}: the gap at a sample", (1e6 * each for each in gaps_s), "µs", 0)
    print(f"{f'  At {rate_hz:.0f} samples a second':<58}{gap_us * rate_hz / 1e4:>9.2f} %")


def main() -> None:
    measure("Pure Python", compute)
    measure("A small transformer in PyTorch", pytorch_step())
    with idle_threads(SERVER_THREADS):
        measure(f"No steps, and {SERVER_THREADS} threads", compute, has_steps=False)
    measure_gaps("Holding the GIL", 0)
    measure_gaps("Holding the GIL, 200 frames deep", 200)


if __name__ == "__main__":
    main()
