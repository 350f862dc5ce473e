"""Converting py-spy's samples into flame charts, one for each thread."""

import json
import socket
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from xbaton_core.text import format_ns
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.builder import HOST_PLANE, LineBuilder, TraceBuilder

Event = dict[str, Any]

# A main thread whose stack never changed gets a warning, if it was sampled for at least this long.
_MIN_STUCK_US = 200_000
_FRAMES_TO_NAME = 3


def convert(
    output: BinaryIO, *, samples: Path, rank: int | None, banner_ns: int, done_ns: int
) -> None:
    """Write the trace. py-spy's times are relative, so their zero has to be estimated.

    py-spy starts counting before it prints its banner, and stamps its last event before it exits.
    Both give an upper limit for the zero, and the lower of the two is used.
    """
    try:
        events: list[Event] = json.loads(samples.read_bytes())
    except ValueError:
        raise TraceError("py-spy's output is cut off; check the agent's temporary folder") from None
    threads: dict[int, list[Event]] = defaultdict(list)
    for event in events:
        threads[event["tid"]].append(event)
    zero_ns = min(banner_ns, done_ns - 1000 * max((event["ts"] for event in events), default=0))
    trace = TraceBuilder()
    trace.hostnames, trace.rank = [socket.gethostname()], rank
    for key, (label, *frames, _) in threads.items():
        if frames and "xbaton_agent/_hook/" not in frames[0]["args"]["filename"]:
            line = trace.plane(f"{HOST_PLANE} stacks").line(key, label["name"])
            _add_frames(line, frames, zero_ns)
            if label["name"].endswith(("MainThread", f"({label['pid']})")):
                trace.warnings += _warn_if_stuck(frames)
    trace.write(output)


def _add_frames(line: LineBuilder, events: Sequence[Event], zero_ns: int) -> None:
    stack: list[Event] = []
    for event in events:
        if event["ph"] == "B":
            stack.append(event)
        elif stack:
            begin = stack.pop()
            start_ns, duration_ns = zero_ns + begin["ts"] * 1000, (event["ts"] - begin["ts"]) * 1000
            line.add(begin["name"], start_ns, duration_ns, {"source": _source(begin)})


def _warn_if_stuck(events: Sequence[Event]) -> list[str]:
    first_us, last_us = events[0]["ts"], events[-1]["ts"]
    if last_us - first_us < _MIN_STUCK_US or any(first_us < e["ts"] < last_us for e in events):
        return []
    frames = [f"{each['name']} ({_source(each)})" for each in events if each["ph"] == "B"]
    return [
        f"its main thread stood still for all {format_ns((last_us - first_us) * 1000)}, in "
        + ", called by ".join(frames[::-1][:_FRAMES_TO_NAME])
    ]


def _source(event: Event) -> str:
    return f"{event['args']['filename']}:{event['args']['line']}"
