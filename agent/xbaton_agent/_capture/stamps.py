"""Stamps that tell a coordinator how this host's clock has been steered."""

import time
from collections.abc import Callable

from xbaton_core.clock.steering import has_raw_clock, take_stamp
from xbaton_protos.agent_pb2 import ClockReply


def write_stamp(into: ClockReply, now_ns: Callable[[], int] = time.time_ns) -> None:
    """Fill in the time and the raw counter, or leave both out if this host cannot tell."""
    if has_raw_clock() and (stamp := take_stamp(now_ns)):
        into.now_ns, into.raw_ns = stamp.shown_ns, stamp.raw_ns
