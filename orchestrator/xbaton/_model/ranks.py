"""What each process of a job is doing now, as `xbaton top` shows it."""

from collections.abc import Iterable
from statistics import median
from typing import Literal

from pydantic import BaseModel, Field

from xbaton_core.text import natural_key

STUCK_STATES = frozenset({"overdue", "silent", "stopped"})
STEPPING_STATES = STUCK_STATES | {"running", "paused"}
ENDED_STATES = frozenset({"died", "exited"})

_SLOW_RATIO = 1.2
_ODDEST_FIRST = (
    *("died", "stopped", "silent", "overdue", "behind", "slow", "waiting", "no_history"),
    *("paused", "held", "starting", "running", "idle", "exited"),
)


class RankStatus(BaseModel):
    source: str
    address: str
    rank: int | None
    pid: int
    state: str = Field(description="Such as running or overdue. A newer agent may know more.")
    is_waiting: bool = Field(description="It waits for other ranks, or for its device.")
    lag: Literal["behind", "slow"] | None = Field(None, description="Against the median rank.")
    detail: str = Field(description="Where it is while it is overdue or paused, or how it ended.")
    step: int
    step_age_ms: float = Field(description="How long the step under way has lasted.")
    step_ms: float | None = Field(description="The median of its latest steps.")
    steps_per_second: float = Field(description="Over the last minute, pauses included.")
    memory_bytes: int
    gpu_percent: int | None
    gpu_memory_bytes: int | None


class UnwatchedHost(BaseModel):
    address: str
    name: str | None
    error: str


class RankTable(BaseModel):
    ranks: list[RankStatus] = Field(description="The odd ones first.")
    unwatched: list[UnwatchedHost] = Field(description="Hosts whose processes are unknown.")
    warnings: list[str] = Field(description="Such as why a look-up of hosts failed.")


def odd_ones_first(ranks: Iterable[RankStatus], spread_ms: float) -> list[RankStatus]:
    """Set each rank's `lag`, and sort. The hosts' reports were made up to `spread_ms` apart."""
    ranks = list(ranks)
    if stepping := [each for each in ranks if each.state in STEPPING_STATES and each.step_ms]:
        step_ms = median(each.step_ms or 0 for each in stepping)
        # A rank may seem behind only because its host's report is older.
        first_usual_step = median(each.step for each in stepping) - 1 - spread_ms / step_ms
        for each in stepping:
            if each.step < first_usual_step:
                each.lag = "behind"
            elif (each.step_ms or 0) > _SLOW_RATIO * step_ms:
                each.lag = "slow"
    return sorted(ranks, key=lambda each: (_place(each), each.rank or 0, natural_key(each.source)))


def _place(rank: RankStatus) -> int:
    state = "waiting" if rank.state == "overdue" and rank.is_waiting else rank.state
    state = state if state in _ODDEST_FIRST else "no_history"
    return min(_ODDEST_FIRST.index(state), _ODDEST_FIRST.index(rank.lag or state))
