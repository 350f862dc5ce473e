"""Seeded Kineto traces with odd values, odd layouts and damage."""

import json
import random
import re

from tests.support.kineto import PID, START_US, mark, span, step
from tests.support.traces import EPOCH_NS

NUMBERS = [0, 1, 7, -1, 99_999_999, 10**8, 10**17, 10**18, 2**63 - 1, 2**63, 2**64, -(2**63), 1.5]
VALUES = [*NUMBERS, 7.0, 1e300, float("nan"), "7", "", "stream 7", ": 5", 'a": 12', "NaN", "é"]
VALUES += [None, True, [], [1, {"ts": 2}], {"n": 3}, {"local": 1}, {"global": 2}, "\ud800"]
FIELDS = ["name", "cat", "pid", "tid", "ts", "dur", "args", "id", "id2", "scope", "bp", "tts", "ph"]
ARGUMENTS = ["correlation", "device", "stream", "ts", "dur", "id", "Bytes", "Addr", "Device Id"]
ARGUMENTS += [
    "Total Allocated",
    "shared memory",
    "tf_op",
    "correlation_id",
    "category",
    "n",
    'a"ts',
]
# Stands for a time that `json` would not write so.
TIMES = ["0", "-0.5", "1e3", "7.0000000000001e12", "0.0005", "0.0015", "2.00050001", "1" * 19]
TIMES += [f"{START_US + 3}.{digits}" for digits in ("1235", "1245", "9995", "12345678901234567890")]
JUNK = [*rb'" \ { } [ ] , : - e9 .5 },{ inf'.split(), b"\n", b"\xff", bytes(9), b""]


def odd_trace(seed):
    """Return a trace's bytes. About a third are damaged."""
    rng = random.Random(seed)
    events = [event for n in range(rng.randint(1, 60)) for event in _some_events(rng, n)]
    oddness = rng.choice([0, 0.02, 0.3])
    for event in (each for each in events if rng.random() < oddness):
        _make_odd(rng, event)
    events += rng.choices(events, k=5)
    if rng.random() < 0.5:
        rng.shuffle(events)
    members = {"xbatonExport": 1} if rng.random() < 0.05 else {}
    members |= {"deviceProperties": [{"id": 1, "totalGlobalMem": 5000}], "traceEvents": events}
    members |= {"baseTimeNanoseconds": EPOCH_NS} if rng.random() < 0.8 else {}
    layout = rng.choice([{}, {"indent": 2}, {"separators": (",", ":")}, {"sort_keys": True}])
    text = re.sub('"TIME"', lambda _: rng.choice(TIMES), json.dumps(members, **layout))
    content = bytearray(text.encode())
    for _ in range(rng.choice([0, 0, 0, 0, 1, 8])):
        at = rng.randrange(100, len(content))
        content[at : at + rng.randint(0, 5)] = rng.choice(JUNK)
    return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.05 else content)


def _some_events(rng, n):
    at_us, tid, small = rng.randint(0, 300), PID + rng.randint(0, 1), rng.randint(0, 3)
    length_us = rng.choice([0, 1, 2, 5, 10, 40, 2.125])
    memory = {"Device Type": small % 3, "Device Id": 1, "Addr": 2**46 + n, "finished": False}
    memory |= {"Bytes": rng.randint(-9, 9), "Total Allocated": n * 100, "Total Reserved": 8192}
    copied = {"bytes": n, "memory bandwidth (GB/s)": rng.choice([n / 7, n / 7e5, n]), "n": n}
    name = rng.choice(["aten::mm", "aten::empty", "gloo:all_reduce", "a.py(3): f"])
    return rng.choice(
        [
            step(n, 100 * n),
            [span(name, at_us + k, length_us, tid=tid, n=n * k) for k in range(0, 9, 1 + small)],
            [span(name, at_us, length_us, "python_function", **{"Python id": n})],
            [span("cuLaunchKernel", at_us, 1, "cuda_driver", correlation=small)],
            [span("copy", at_us, length_us, "gpu_memcpy", 1, 7, correlation=small, **copied)],
            [span("task", at_us, 1, "npu_task", stream=1) | {"bind_id": small, "flow_out": True}],
            [mark("i", "[memory]", at_us + k, tid, args=dict(memory)) for k in range(3)],
            [mark(phase, name, rng.randint(0, 300), args={"n": n}) for phase in "BEE"[: 1 + small]],
            [mark(phase, "io", rng.randint(0, 300), id=small, cat="io") for phase in "be"],
            [mark(phase, "flow", rng.randint(0, 300), tid, id=small) for phase in "stf"],
            [mark("C", "queue", at_us, args={"in": n, "out (GB/s)": small / 2})],
            [mark("M", "thread_name", 0, tid, args={"name": f"worker {small % 2}"})],
        ]
    )


def _make_odd(rng, event):
    how = rng.randrange(4)
    if how == 0:
        event[rng.choice(FIELDS)] = rng.choice(VALUES)
    elif how == 1:
        event.pop(rng.choice(FIELDS), None)
    elif how == 2:
        event[rng.choice(["ts", "dur"])] = "TIME"
    else:
        event.setdefault("args", {})[rng.choice(ARGUMENTS)] = rng.choice(VALUES)
