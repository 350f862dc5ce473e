"""The API's queries and bodies, other than `SessionRequest` and `Manifest`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, StrictBool, StringConstraints

from xbaton._daemon.db.store import FiringRecord, StepSample
from xbaton._daemon.fleet.health import HostHealth, JobGist
from xbaton._model.manifest import Manifest, State
from xbaton._model.totals import Totals

Name = Annotated[str, StringConstraints(max_length=100, pattern=r"^[A-Za-z0-9._-]+$")]
# A pasted name may come with spaces.
TypedName = Annotated[
    str,
    StringConstraints(max_length=100, pattern=r"^\s*[A-Za-z0-9._-]+\s*$"),
    AfterValidator(str.strip),
]
Pattern = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Label = Annotated[str, StringConstraints(max_length=400, pattern=r"^\s*[A-Za-z0-9._-]+\s*=")]


class Query(BaseModel, extra="forbid"):
    """A route's query parameters. An unknown one is an error."""


class SessionQuery(Query):
    state: list[State] = Field([], description="Any of these.")
    id: TypedName | None = Field(None, description="An id, or any part of one.")
    pinned: bool | None = None
    group: TypedName | None = None
    schedule: TypedName | None = None
    trigger: TypedName | None = None
    label: list[Label] = Field([], max_length=32, description="NAME=VALUE. All must match.")
    limit: int = Field(50, ge=1, le=500)
    cursor: Name | None = Field(None, description="The `next` of the page before.")
    hosts: bool = Field(True, description="False empties `hosts`, which is most of a manifest.")
    totals: bool = Field(False, description="True adds the page's `totals`.")


class PartQuery(Query):
    part: int = Field(1, ge=1)


class SourceQuery(Query):
    kineto: bool = Field(False, description="PyTorch's own trace, instead of the XSpace.")


class GatherQuery(Query):
    merge: bool = Field(False, description="Merge all sources, whatever was asked at first.")
    merge_only: list[Pattern] = Field([], max_length=256, description="Merge only these.")
    only: list[Pattern] = Field([], max_length=256, description="Of those left, fetch only these.")


class AnalysisQuery(Query):
    early: bool = Field(False, description="Give a report from summaries while traces still move.")


class StopQuery(Query):
    abandon: bool = Field(False, description="Also stop waiting for hosts that have not delivered.")


class SessionChange(BaseModel, extra="forbid"):
    pinned: StrictBool


class SessionPage(BaseModel):
    sessions: list[Manifest]
    next: str | None
    damaged: list[str] = Field(description="Sessions left out, as their records are damaged.")
    totals: dict[str, Totals] = Field({}, description="Each session's hosts added up, by its id.")


class Ticket(BaseModel):
    ticket: str | None = Field(description="Null if the daemon has no tokens, and so needs none.")


class GroupView(BaseModel):
    name: str
    parent: str | None = Field(None, description="The group with `per_job` that found it.")
    hosts: list[HostHealth]
    error: str | None = Field(None, description="Why its hosts, or their health, are not known.")
    owner: str | None = Field(None, description="The replica that owns it. Null with SQLite.")
    job: JobGist | None = Field(None, description="What its job is doing. Null if unknown.")


class GroupList(BaseModel):
    groups: list[GroupView]


class StepTimes(BaseModel):
    step_ms: float | None = Field(description="The median of the last ten minutes.")
    yesterday_step_ms: float | None = Field(description="That of the hour around 24 hours ago.")
    ratio: float | None = Field(description="Above 1, the job is slower than yesterday.")
    samples: list[StepSample] = Field(description="Oldest first: hours, then two days' minutes.")


class ScheduleView(BaseModel):
    name: str
    group: str
    every_steps: int | None = Field(description="Null if it fires by the clock.")
    next_ns: int | None = Field(None, description="Null if unknown. For steps, an estimate.")
    next_step: int | None = Field(None, description="Null unless it counts steps, and sees some.")
    waiting: str | None = Field(None, description="Why one that counts steps cannot fire now.")
    firings: list[FiringRecord] = Field(description="The latest, newest first.")


class ScheduleList(BaseModel):
    schedules: list[ScheduleView]


class ReplicaView(BaseModel):
    name: str = Field(description="Its host's name and its process id.")
    leads: bool
    draining: bool
    groups: list[str] = Field(description="Those that it owns.")


class DaemonStatus(BaseModel):
    version: str
    leads: bool = Field(description="Whether this replica runs whatever has no group.")
    replica: str | None = Field(description="This replica's name. Null with SQLite.")
    replicas: list[ReplicaView] = Field(description="All that share the work, the oldest first.")
    access: Literal["read", "full"] = Field(description="What the caller may do.")
    queued: int
    running: int
    config_loaded_ns: int
    config_error: str | None = Field(description="Why the file on disk is being refused.")
    warnings: list[str] = Field(description="What an operator should see to.")
    perfetto_url: str = Field(description="Where the pages open Perfetto's interface.")


class Health(BaseModel):
    status: str


class FieldFault(BaseModel):
    field: str
    message: str


class ErrorDetail(BaseModel):
    code: str
    message: str
    fields: list[FieldFault]


class ErrorBody(BaseModel):
    error: ErrorDetail
