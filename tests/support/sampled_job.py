"""A job whose commands (see worker.py) last until the hook has sampled them."""

import gc
import sys
import time
import weakref

from worker import Commands

import xbaton_agent
from xbaton_agent._hook.recording.sampler import StackSampler

samples = []


def count_samples():
    take = StackSampler.sample
    StackSampler.sample = lambda *arguments: samples.append(take(*arguments))


def until_sampled(count):
    enough = len(samples) + count
    while len(samples) < enough:
        yield


def slow_function():
    for _ in until_sampled(4):
        pass


def collect_garbage():
    """Each collection takes milliseconds, as it has so many objects to visit."""
    objects = [[] for _ in range(300_000)]
    for _ in until_sampled(4):
        gc.collect()
    del objects


class Tensor:
    pass


def use_a_tensor(depth):
    tensor = Tensor()
    return use_a_tensor(depth - 1) if depth else weakref.ref(tensor)


def look_for_harm():
    """Return whether a local ever outlived its call, and whether the collector was switched."""
    outlived = switched = False
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # Take the GIL back from the sampler at its first bytecode.
    for _ in until_sampled(25):
        for switch, is_enabled in (gc.disable, False), (gc.enable, True):
            switch()
            outlived |= use_a_tensor(30)() is not None
            switched |= gc.isenabled() != is_enabled
    sys.setswitchinterval(interval_s)
    return outlived, switched


def main():
    count_samples()
    commands = Commands(**globals())
    xbaton_agent.step()
    print("ready", flush=True)
    while commands.run_one():
        time.sleep(0.005)
        xbaton_agent.step()


if __name__ == "__main__":
    main()
