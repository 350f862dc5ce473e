"""The replies from which a group's page is drawn. Neither grows with the size of the job."""

from pydantic import BaseModel, Field

from xbaton._daemon.fleet.health import JobGist
from xbaton._model.ranks import RankStatus


class Names(BaseModel):
    count: int
    first: list[str] = Field(description="The first few.")


class Position(BaseModel):
    """The processes that are held up in the same way at the same line, or have died alike."""

    sources: Names
    state: str
    is_waiting: bool = Field(description="They wait for other ranks, or for their devices.")
    is_suspect: bool = Field(description="The only death, or others wait while they do not.")
    detail: str = Field(description="Their function, file and line, or how the first ended.")
    step: int = Field(description="The earliest step that one of them is in.")


class Spread(BaseModel):
    """One figure over all running processes."""

    low: float
    median: float
    high: float
    lowest: str
    highest: str = Field(description="The names of the sources at either end.")


class Gap(BaseModel):
    """Some hosts of which something is not known, all for one reason."""

    hosts: Names
    cause: str


class LinkedSession(BaseModel):
    id: str
    finding: str | None = Field(description="What it says of the incident, if anything yet.")


class IncidentMark(BaseModel):
    kind: str
    began_ns: int = Field(description="If `length_ms` is null, when it was diagnosed.")
    length_ms: float | None = Field(description="Null if only its session is still known.")
    goes_on: bool = False
    subjects: Names | None = Field(None, description="Processes or devices, if they are known.")
    detail: str = Field("", description="What is wrong with the first, or where it was held up.")
    session: LinkedSession | None = None


class LiveJob(BaseModel):
    time_ns: int = Field(description="When this was put together from the agents' reports.")
    report_every_ms: int = Field(0, description="How much older a report may be.")
    gist: JobGist
    held_ms: float | None = Field(None, description="How long the overdue step has lasted.")
    states: dict[str, int] = Field({}, description="How many processes are in each.")
    positions: list[Position] = Field([], description="The oddest few, suspects first.")
    memory_bytes: Spread | None = None
    gpu_percent: Spread | None = None
    gpu_memory_bytes: Spread | None = None
    ranks: list[RankStatus] = Field([], description="The oddest few hundred.")
    incidents: list[IncidentMark] = Field([], description="The last day's, newest first.")
    watched_since_ns: int | None = Field(None, description="Before then, only diagnosed incidents.")
    unwatched: list[Gap] = []
    warnings: list[str] = []
    owner: str | None = Field(None, description="The replica that owns it. Null with SQLite.")


class HeatRow(BaseModel):
    name: str
    cells_us: dict[str, list[int]] = Field(
        description="For each column: the longest `step`, which is 0 if none is known, and the "
        "most that one step spent in the `loader`, in `gc` and to `compile`, if it spent any."
    )


class HeatMap(BaseModel):
    read_ns: int | None = Field(None, description="When the agents were asked. Null if not yet.")
    put_off: str | None = Field(None, description="Why they are not being asked again, if so.")
    ask_again_ms: int = Field(0, description="No newer map is to be had before then.")
    columns: int
    steps_per_column: int = 1
    first_step: int | None = Field(None, description="Null if each row ends at its own last step.")
    rows: list[HeatRow] = Field([], description="Of many, the least usual, odd ones first.")
    row_count: int = Field(0, description="How many there are to choose from.")
    missing: list[Gap] = Field([], description="Watched hosts that gave no steps.")
