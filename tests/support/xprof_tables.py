"""Reading XProf's op and memory tools, and comparing them with a Kineto trace's own events."""

from collections import defaultdict

import pytest

from tests.support.traces import xprof_tool


def records(table):
    keys = [column["id"] for column in table["cols"]]
    return [dict(zip(keys, (cell["v"] for cell in row["c"]), strict=True)) for row in table["rows"]]


def op_stats(paths, side):
    """By op, on the "Host" or the "Device": calls, total and self time, in µs to the nanosecond."""
    _, without_idle = xprof_tool(paths, "framework_op_stats")
    return {
        row["operation"]: (
            row["occurrences"],
            round(row["total_time"], 3),
            round(row["total_self_time"], 3),
        )
        for row in records(without_idle)
        if row["host_or_device"] == side
    }


def spelled(op):
    return op.replace(": ", " ").replace("::", ".")


def assert_host_ops_agree(events, path):
    """`events` have exact times. XProf also counts `nccl:` annotations, by their name."""
    own = defaultdict(lambda: [0, 0, 0])
    ops = [e for e in events if e.get("cat") == "cpu_op" or e["name"].startswith("nccl:")]
    callers = defaultdict(list)
    for op in sorted(ops, key=lambda op: (op["ts"], -op["dur"])):
        name = "nccl" if op["name"].startswith("nccl:") else spelled(op["name"])
        stack, figures = callers[op["tid"]], own[name]
        while stack and stack[-1][0] <= op["ts"]:
            stack.pop()
        if stack:
            stack[-1][1][2] -= op["dur"]
        figures[:] = figures[0] + 1, figures[1] + op["dur"], figures[2] + op["dur"]
        stack.append((op["ts"] + op["dur"], figures))
    assert own
    assert op_stats([path], "Host") == {
        name: pytest.approx(tuple(map(float, figures)), abs=0.002) for name, figures in own.items()
    }


def assert_peaks_agree(events, path):
    own = defaultdict(int)
    for args in (event["args"] for event in events if event["name"] == "[memory]"):
        name = f"GPU {args['Device Id']}" if args["Device Type"] else "CPU"
        own[name] = max(own[name], args["Total Allocated"])
    profiles = xprof_tool([path], "memory_profile")["memoryProfilePerAllocator"]
    peaks = {name: each["profileSummary"]["peakStats"] for name, each in profiles.items()}
    assert own
    assert {name: int(peak["peakBytesInUse"]) for name, peak in peaks.items()} == own
