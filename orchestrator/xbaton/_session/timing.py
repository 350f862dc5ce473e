"""When a session prepares, starts, stops and gives up."""

from dataclasses import dataclass

MS = 10**6
S = 10**9

# A clock is measured no longer than this before the start, since it drifts.
FRESH_NS = 10 * S
# A session without max_session_duration_ms gives up once no trace has arrived for this long after
# its window. That outlasts the longest export for which an agent waits on a silent process.
STALL_NS = 20 * 60 * S


@dataclass(frozen=True, slots=True)
class Timing:
    """The session's options that concern time. 0 stands for one that is not set."""

    created_ns: int
    duration_ms: int = 0
    limit_ms: int = 0
    delay_ms: int = 0
    start_timestamp_ns: int = 0
    wait_ms: int = 0
    cap_ms: int = 0

    @property
    def is_open_ended(self) -> bool:
        return self.duration_ms == 0

    @property
    def window_ms(self) -> int:
        if not self.is_open_ended:
            return self.duration_ms
        # Nobody knows how long the export will take, so half of a limit is kept for it.
        return min(self.cap_ms, max(1, self.limit_ms // 2)) if self.limit_ms else self.cap_ms

    @property
    def prepare_ns(self) -> int:
        """When to contact the hosts."""
        if self.start_timestamp_ns:
            return max(self.created_ns, self.start_timestamp_ns - FRESH_NS - self.wait_ms * MS)
        return self.created_ns + max(0, self.delay_ms * MS - FRESH_NS)

    @property
    def wait_until_ns(self) -> int:
        """When to stop retrying hosts that are not up yet."""
        return self.prepare_ns + self.wait_ms * MS

    @property
    def step_awaited_until_ns(self) -> int:
        """When to stop waiting for the job to near a first step that the user has named."""
        return self.prepare_ns + max(self.wait_ms, self.cap_ms) * MS

    def start_ns(self, now_ns: int, lead_ns: int) -> int:
        if self.start_timestamp_ns:
            return max(self.start_timestamp_ns, now_ns + lead_ns)
        return now_ns + lead_ns + min(self.delay_ms * MS, FRESH_NS)

    def deadline_ns(self, start_ns: int) -> int | None:
        return start_ns + self.limit_ms * MS if self.limit_ms else None


def save_allowance_ns(hosts: int) -> int:
    """How long saving the manifest may take, between choosing the start and arming the hosts."""
    return 30 * MS + hosts * MS // 2


def lead_ns(hosts: int, slowest_round_trip_ns: int, *, is_diagnosis: bool = False) -> int:
    """How far ahead the start must lie, for every host to get its order and call its profilers.

    An order takes a busy coordinator up to a millisecond, and a host that gets it late lacks data.
    In a diagnosis such a host merely looks at its processes a little later.
    """
    for_each_ns = MS // 2 if is_diagnosis else 2 * MS
    return 100 * MS + hosts * for_each_ns + 3 * slowest_round_trip_ns
