"""The stats by which XProf joins events with arrows."""

from enum import IntFlag

# A launch on the host and its work on a device share this id. XProf reads it as 0 unless it is
# stored as an unsigned integer.
CORRELATION = "correlation_id"
# XProf also puts a consumer in its producer's step. An id is unique only within its type.
PRODUCER, PRODUCER_TYPE = "_p", "_pt"
CONSUMER, CONSUMER_TYPE = "_c", "_ct"
# XProf's type for a GPU launch. An edited merge repeats each correlation id under this type.
LAUNCH_TYPE = 9
# The value holds an id in its high bits, and a Direction in its two low bits.
FLOW = "flow"
# These stats hold ids that are unique only within a process. On TPUs, XProf derives arrows from
# `queue_id` and `run_id` together.
IDS = frozenset({CORRELATION, PRODUCER, CONSUMER, FLOW, "queue_id"})

# A merge without edits cannot change ids, so it hides their stats from XProf with this prefix.
LOCAL_PREFIX = "local:"


class Direction(IntFlag):
    IN = 1
    OUT = 2
    THROUGH = 3


def flow_value(flow_id: int, direction: Direction) -> int:
    return flow_id << 2 | direction.value
