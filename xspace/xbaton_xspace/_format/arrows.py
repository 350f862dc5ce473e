"""The stats by which XProf joins events with arrows."""

from enum import IntFlag

# A launch on the host and its work on a device have the same value. XProf reads any value that is
# not an unsigned one as 0.
CORRELATION = "correlation_id"
# A consumer also joins its producer's step. Each id counts within its type.
PRODUCER, PRODUCER_TYPE = "_p", "_pt"
CONSUMER, CONSUMER_TYPE = "_c", "_ct"
# XProf's type for a launch on a GPU. The slower merge repeats each correlation under it.
LAUNCH_TYPE = 9
# An id, shifted left past a Direction.
FLOW = "flow"
# Their values are unique only within a process. On TPUs XProf derives links from `queue_id` and
# `run_id` together.
IDS = frozenset({CORRELATION, PRODUCER, CONSUMER, FLOW, "queue_id"})

# The fast merge cannot change the values, so it puts this before their names.
LOCAL_PREFIX = "local:"


class Direction(IntFlag):
    IN = 1
    OUT = 2
    THROUGH = 3


def flow_value(flow_id: int, direction: Direction) -> int:
    return flow_id << 2 | direction.value
