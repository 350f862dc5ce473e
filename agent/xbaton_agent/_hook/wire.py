"""What the hook and the agent agree on.

They talk over a Unix socket of packets, each a JSON object. The agent asks, with "do" and an "id",
and the hook answers with that id:

    describe   who the process is
    check      whether it could record now, and the step that it is at
    clock      its time
    flush      write out TensorFlow's debugger dumps
    record     record a window; the answer comes when it is over, with its files as descriptors
    stop       end that window now
    shorten    end it before "end_step", or soon if that is 0, as some rank's budget is spent
    cost       what the last capture has cost the process

A packet without an id is news: "process", a description that has changed; "stopping"; or "budget",
with the "end_step" that the process can afford. A hook ignores what it does not know, and one
whose description lacks "keeps_budget" knows neither budgets nor costs.
Descriptors work between containers and users that share nothing but the socket.
"""

from __future__ import annotations

import os

# Adding a key does not change it.
HOOK_PROTOCOL = 1
MAX_PACKET_BYTES = 64 * 1024
SOCKET_VARIABLE = "XBATON_SOCKET"

# The files that an answer can carry.
XSPACE, KINETO, JOURNAL, RUN_METADATA = "xspace", "kineto", "journal", "run_metadata"
# The key under which the hook adds its steps to PyTorch's own trace.
KINETO_STEPS = "xbatonSteps"

# Whether a process is one of the job's workers. One that may be is captured, and is reported only
# if it recorded something.
WORKER, MAYBE, HELPER = "worker", "maybe", "helper"


def default_socket() -> str:
    """Not under TMPDIR, which a scheduler sets differently for each job."""
    return f"/tmp/xbaton-{os.getuid()}/agent.sock"
