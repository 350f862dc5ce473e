"""A job whose steps are nearly empty. Between them it runs each line of its input as Python."""

import ctypes
import os
import select
import sys
import time

import xbaton_agent


def read_line():
    """Unbuffered, so that `select` sees the next one."""
    return b"".join(iter(lambda: os.read(0, 1).strip(b"\n"), b"")).decode()


def open_shard():
    os.read(0, 1)


def tokenize():
    ctypes.PyDLL(None).sleep(3600)  # A call through PyDLL keeps the GIL.


def parse_record():
    raise ValueError("bad record")


def fork_and_step():
    """Return the status of a child that makes steps of its own."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for _ in range(500):
        xbaton_agent.step()
    return sys.exit(7)


def footprint():
    return sorted(os.listdir("/proc/self/task")), sorted(sys.modules)  # noqa: PTH208


steps = 0
while True:
    time.sleep(0.002)
    if select.select([0], [], [], 0)[0]:
        print(repr(eval(read_line() or "sys.exit()")), flush=True)
    xbaton_agent.step()
    steps += 1
