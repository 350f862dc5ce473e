"""What the daemon shows of one host, and in brief of a group's job."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from xbaton._model.manifest import HostKind
from xbaton._session.events import SourceUpdate
from xbaton_core.status import Status

_NO_JOB = "no job is attached, so a capture would hold only the host's counters"
NOT_CHECKED = "not checked while recording"


class HostHealth(BaseModel):
    address: str
    name: str | None = None
    kind: HostKind | None = None
    status: Status | None = Field(None, description="Null while it is not known.")
    unchecked: str | None = Field(None, description="Why a host that was up is no longer known.")
    error: str | None = None
    warning: str | None = Field(None, description="Set if its agent answers, but has had no job.")
    unwatched: str | None = Field(None, description="Why its agent gives no reports, if so.")
    sources: int | None = None
    clock_offset_ns: int | None = None
    clock_bound_ns: int | None = None
    checked_ns: int | None = None
    pod: str | None = None
    node: str | None = None
    rank: int | None = None


class JobGist(BaseModel):
    state: str = Field(
        description="died, hang, overdue, paused, running, held, starting, idle, no_history, "
        "exited, no_job or unknown. Like the figures, it speaks only for the watched hosts."
    )
    processes: int = 0
    hosts: int
    unwatched_hosts: int
    step: int | None = None
    step_ms: float | None = Field(None, description="Of the latest steps that have ended.")
    steps_per_second: float | None = Field(None, description="All three are the median rank's.")


def state_of_job(sources: Sequence[SourceUpdate]) -> dict[str, object]:
    if failed := next((source for source in sources if source.status), None):
        error = "; ".join(each.worded(for_daemon=True) for each in failed.errors)
        return {"status": failed.status, "error": error}
    return {} if sources else {"warning": _NO_JOB}
