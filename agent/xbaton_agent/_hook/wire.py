"""The protocol between the hook and the agent.

They exchange packets on a Unix socket, each a JSON object. The agent sends a request with "do" and
an "id", and the hook answers with that id:

    describe   the process's id, role, framework and rank, and the step before which it is held
    check      whether it could record now, and the step that it is at
    clock      its time
    flush      write out TensorFlow's debugger dumps
    record     record a window; the answer comes when it is over, with its files as descriptors
    stop       end that window now
    shorten    end it before "end_step", or soon if that is 0, as some rank's budget is spent
    cost       what the last capture has cost the process
    look       its stack and memory and, if asked, its ring of steps as a descriptor
    groups     its position in each of PyTorch's process groups

A packet without an id is news: "process", a description that has changed, which after the first
step comes with the ring; "stopping"; "budget", with the "end_step" that the process can afford; or
"exit", with how it exits. A hook ignores what it does not know. One whose description lacks
"keeps_budget" knows neither budgets nor costs, and one without "began_ns" keeps no history.
Traces travel as file descriptors, so the two sides need share no folder, container or user.
"""

from __future__ import annotations

import os

# The protocol's version. Adding a key to a packet does not change it.
HOOK_PROTOCOL = 1
MAX_PACKET_BYTES = 64 * 1024
SOCKET_VARIABLE = "XBATON_SOCKET"
HISTORY_VARIABLE = "XBATON_HISTORY"
SAMPLES_VARIABLE = "XBATON_STACK_SAMPLES"
# `xbaton profile` sets this. See hold.py.
HOLD_VARIABLE = "XBATON_HOLD_FOR_STEP"
STEPS_BEFORE_PROFILE = 10
EXITED_MEANWHILE = "the process exited during the capture"

# The ring is an array of 64-bit integers: how many steps were ever written, and then a record for
# each of the last ones. A record has the step's number, its end on the monotonic clock, and totals
# so far: the time in the data loader, in garbage collection and in compilers, and the collectives.
RING_STEPS, RING_FIELDS = 4096, 6
RING_BYTES = 8 * (1 + RING_STEPS * RING_FIELDS)
# Its file is sealed against shrinking. These are from linux/fcntl.h, as conda's Python lacks them.
F_ADD_SEALS, F_GET_SEALS, F_SEAL_SHRINK = 1033, 1034, 2

# The memory that a capture may cost a process. Exports take 5 to 10 ms for each megabyte of it.
DEFAULT_BUDGET_BYTES = 250 * 10**6
# The warning when an older agent or coordinator gave no budget, and so cannot explain an early end.
ENDED_BY_DEFAULT_BUDGET = (
    f"it stopped early, before recording cost a process {DEFAULT_BUDGET_BYTES // 10**6} MB; "
    "upgrade the agent and the coordinator to change that with --job-budget"
)

# The files that an answer can carry.
XSPACE, KINETO, JOURNAL, RUN_METADATA = "xspace", "kineto", "journal", "run_metadata"
RING = "ring"
# This file comes only if the order to record has "stack_samples", be it true or false. Its lines
# are JSON objects, whose lists are to be joined: "frames", each a function, a file and a line;
# "stacks" of frames' numbers, the innermost first; the names of "threads"; and "samples". A sample
# has its time, how long one call had held the GIL by then, the time in garbage collection so far,
# and the numbers of a thread and a stack. There are also the number of the "main" thread, the
# script's "folder", "resident_bytes" and "device_bytes".
SAMPLES = "samples"
# The key under which the hook adds its steps to PyTorch's own trace.
KINETO_STEPS = "xbatonSteps"

# A job puts a span of this name around the time in which it has nothing to do.
IDLE_SPAN = "idle"

# A process's role in the job. A HELPER is not captured. A MAYBE is captured, but is reported only
# if it recorded something.
WORKER, MAYBE, HELPER = "worker", "maybe", "helper"


def is_switched_off(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("0", "false", "no", "off")


def default_socket() -> str:
    """Return a fixed path in /tmp. Not in TMPDIR, which a scheduler sets anew for each job."""
    return f"/tmp/xbaton-{os.getuid()}/agent.sock"
