from xbaton_protos import profiler_pb2 as _profiler_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PrepareRequest(_message.Message):
    __slots__ = ("identify_only", "try_targets", "for_diagnosis")
    IDENTIFY_ONLY_FIELD_NUMBER: _ClassVar[int]
    TRY_TARGETS_FIELD_NUMBER: _ClassVar[int]
    FOR_DIAGNOSIS_FIELD_NUMBER: _ClassVar[int]
    identify_only: bool
    try_targets: bool
    for_diagnosis: bool
    def __init__(self, identify_only: bool = ..., try_targets: bool = ..., for_diagnosis: bool = ...) -> None: ...

class PrepareReply(_message.Message):
    __slots__ = ("protocol", "oldest_protocol", "name", "instance", "sources", "version", "can_diagnose")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    OLDEST_PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CAN_DIAGNOSE_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    oldest_protocol: int
    name: str
    instance: str
    sources: _containers.RepeatedCompositeFieldContainer[SourceReport]
    version: str
    can_diagnose: bool
    def __init__(self, protocol: _Optional[int] = ..., oldest_protocol: _Optional[int] = ..., name: _Optional[str] = ..., instance: _Optional[str] = ..., sources: _Optional[_Iterable[_Union[SourceReport, _Mapping]]] = ..., version: _Optional[str] = ..., can_diagnose: bool = ...) -> None: ...

class ClockRequest(_message.Message):
    __slots__ = ("clock_id", "sent_ns", "previous_received_ns")
    CLOCK_ID_FIELD_NUMBER: _ClassVar[int]
    SENT_NS_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_RECEIVED_NS_FIELD_NUMBER: _ClassVar[int]
    clock_id: str
    sent_ns: int
    previous_received_ns: int
    def __init__(self, clock_id: _Optional[str] = ..., sent_ns: _Optional[int] = ..., previous_received_ns: _Optional[int] = ...) -> None: ...

class ClockReply(_message.Message):
    __slots__ = ("now_ns", "raw_ns")
    NOW_NS_FIELD_NUMBER: _ClassVar[int]
    RAW_NS_FIELD_NUMBER: _ClassVar[int]
    now_ns: int
    raw_ns: int
    def __init__(self, now_ns: _Optional[int] = ..., raw_ns: _Optional[int] = ...) -> None: ...

class ArmRequest(_message.Message):
    __slots__ = ("protocol", "session_id", "start_ns", "duration_ms", "lease_ms", "options", "first_step", "steps", "job_budget_bytes", "no_stack_samples")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    START_NS_FIELD_NUMBER: _ClassVar[int]
    DURATION_MS_FIELD_NUMBER: _ClassVar[int]
    LEASE_MS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    JOB_BUDGET_BYTES_FIELD_NUMBER: _ClassVar[int]
    NO_STACK_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    session_id: str
    start_ns: int
    duration_ms: int
    lease_ms: int
    options: _profiler_pb2.ProfileOptions
    first_step: int
    steps: int
    job_budget_bytes: int
    no_stack_samples: bool
    def __init__(self, protocol: _Optional[int] = ..., session_id: _Optional[str] = ..., start_ns: _Optional[int] = ..., duration_ms: _Optional[int] = ..., lease_ms: _Optional[int] = ..., options: _Optional[_Union[_profiler_pb2.ProfileOptions, _Mapping]] = ..., first_step: _Optional[int] = ..., steps: _Optional[int] = ..., job_budget_bytes: _Optional[int] = ..., no_stack_samples: bool = ...) -> None: ...

class DiagnoseRequest(_message.Message):
    __slots__ = ("session_id", "start_ns", "since_ms", "clock_id")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    START_NS_FIELD_NUMBER: _ClassVar[int]
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    start_ns: int
    since_ms: int
    clock_id: str
    def __init__(self, session_id: _Optional[str] = ..., start_ns: _Optional[int] = ..., since_ms: _Optional[int] = ..., clock_id: _Optional[str] = ...) -> None: ...

class FollowRequest(_message.Message):
    __slots__ = ("every_ms", "diagnoses", "track_every_ms", "step_grid")
    EVERY_MS_FIELD_NUMBER: _ClassVar[int]
    DIAGNOSES_FIELD_NUMBER: _ClassVar[int]
    TRACK_EVERY_MS_FIELD_NUMBER: _ClassVar[int]
    STEP_GRID_FIELD_NUMBER: _ClassVar[int]
    every_ms: int
    diagnoses: bool
    track_every_ms: int
    step_grid: StepGrid
    def __init__(self, every_ms: _Optional[int] = ..., diagnoses: bool = ..., track_every_ms: _Optional[int] = ..., step_grid: _Optional[_Union[StepGrid, _Mapping]] = ...) -> None: ...

class StepGrid(_message.Message):
    __slots__ = ("columns", "steps_per_column", "last_column")
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_COLUMN_FIELD_NUMBER: _ClassVar[int]
    LAST_COLUMN_FIELD_NUMBER: _ClassVar[int]
    columns: int
    steps_per_column: int
    last_column: int
    def __init__(self, columns: _Optional[int] = ..., steps_per_column: _Optional[int] = ..., last_column: _Optional[int] = ...) -> None: ...

class HostStatus(_message.Message):
    __slots__ = ("name", "processes", "incidents", "is_leaving", "clock", "identity")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    INCIDENTS_FIELD_NUMBER: _ClassVar[int]
    IS_LEAVING_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    name: str
    processes: _containers.RepeatedCompositeFieldContainer[ProcessStatus]
    incidents: _containers.RepeatedCompositeFieldContainer[Incident]
    is_leaving: bool
    clock: ClockReply
    identity: PrepareReply
    def __init__(self, name: _Optional[str] = ..., processes: _Optional[_Iterable[_Union[ProcessStatus, _Mapping]]] = ..., incidents: _Optional[_Iterable[_Union[Incident, _Mapping]]] = ..., is_leaving: bool = ..., clock: _Optional[_Union[ClockReply, _Mapping]] = ..., identity: _Optional[_Union[PrepareReply, _Mapping]] = ...) -> None: ...

class ProcessStatus(_message.Message):
    __slots__ = ("suffix", "rank", "world_size", "pid", "state", "step", "step_age_ns", "step_ns", "steps_per_second", "memory_bytes", "gpu_percent", "gpu_memory_bytes", "detail", "is_waiting", "recent_steps")
    SUFFIX_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STEP_AGE_NS_FIELD_NUMBER: _ClassVar[int]
    STEP_NS_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    GPU_PERCENT_FIELD_NUMBER: _ClassVar[int]
    GPU_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    IS_WAITING_FIELD_NUMBER: _ClassVar[int]
    RECENT_STEPS_FIELD_NUMBER: _ClassVar[int]
    suffix: str
    rank: int
    world_size: int
    pid: int
    state: str
    step: int
    step_age_ns: int
    step_ns: int
    steps_per_second: float
    memory_bytes: int
    gpu_percent: int
    gpu_memory_bytes: int
    detail: str
    is_waiting: bool
    recent_steps: bytes
    def __init__(self, suffix: _Optional[str] = ..., rank: _Optional[int] = ..., world_size: _Optional[int] = ..., pid: _Optional[int] = ..., state: _Optional[str] = ..., step: _Optional[int] = ..., step_age_ns: _Optional[int] = ..., step_ns: _Optional[int] = ..., steps_per_second: _Optional[float] = ..., memory_bytes: _Optional[int] = ..., gpu_percent: _Optional[int] = ..., gpu_memory_bytes: _Optional[int] = ..., detail: _Optional[str] = ..., is_waiting: bool = ..., recent_steps: _Optional[bytes] = ...) -> None: ...

class Incident(_message.Message):
    __slots__ = ("id", "kind", "subject", "age_ns", "length_ns", "detail")
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    AGE_NS_FIELD_NUMBER: _ClassVar[int]
    LENGTH_NS_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: str
    subject: str
    age_ns: int
    length_ns: int
    detail: str
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[str] = ..., subject: _Optional[str] = ..., age_ns: _Optional[int] = ..., length_ns: _Optional[int] = ..., detail: _Optional[str] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("session_id", "revision", "wait_ms", "only_milestones")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    ONLY_MILESTONES_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    revision: int
    wait_ms: int
    only_milestones: bool
    def __init__(self, session_id: _Optional[str] = ..., revision: _Optional[int] = ..., wait_ms: _Optional[int] = ..., only_milestones: bool = ...) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class ShortenRequest(_message.Message):
    __slots__ = ("session_id", "end_step")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    END_STEP_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    end_step: int
    def __init__(self, session_id: _Optional[str] = ..., end_step: _Optional[int] = ...) -> None: ...

class Overrun(_message.Message):
    __slots__ = ("source", "end_step")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    END_STEP_FIELD_NUMBER: _ClassVar[int]
    source: str
    end_step: int
    def __init__(self, source: _Optional[str] = ..., end_step: _Optional[int] = ...) -> None: ...

class CaptureReport(_message.Message):
    __slots__ = ("revision", "window_closed", "finished", "sources", "warnings", "start_ns", "overrun", "rest_is_optional", "opened", "closed")
    REVISION_FIELD_NUMBER: _ClassVar[int]
    WINDOW_CLOSED_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    START_NS_FIELD_NUMBER: _ClassVar[int]
    OVERRUN_FIELD_NUMBER: _ClassVar[int]
    REST_IS_OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    OPENED_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    revision: int
    window_closed: bool
    finished: bool
    sources: _containers.RepeatedCompositeFieldContainer[SourceReport]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    start_ns: int
    overrun: Overrun
    rest_is_optional: bool
    opened: ClockReply
    closed: ClockReply
    def __init__(self, revision: _Optional[int] = ..., window_closed: bool = ..., finished: bool = ..., sources: _Optional[_Iterable[_Union[SourceReport, _Mapping]]] = ..., warnings: _Optional[_Iterable[str]] = ..., start_ns: _Optional[int] = ..., overrun: _Optional[_Union[Overrun, _Mapping]] = ..., rest_is_optional: bool = ..., opened: _Optional[_Union[ClockReply, _Mapping]] = ..., closed: _Optional[_Union[ClockReply, _Mapping]] = ...) -> None: ...

class SourceReport(_message.Message):
    __slots__ = ("key", "suffix", "kind", "status", "errors", "warnings", "size_bytes", "start_ns", "stop_ns", "clock_offset_ns", "clock_bound_ns", "is_tentative", "framework", "rank", "world_size", "local_world_size", "step", "step_ns", "first_step", "steps", "kineto_bytes", "cost", "problems")
    class ProblemsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    SUFFIX_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    START_NS_FIELD_NUMBER: _ClassVar[int]
    STOP_NS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_OFFSET_NS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_BOUND_NS_FIELD_NUMBER: _ClassVar[int]
    IS_TENTATIVE_FIELD_NUMBER: _ClassVar[int]
    FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    LOCAL_WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STEP_NS_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    KINETO_BYTES_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    key: str
    suffix: str
    kind: str
    status: str
    errors: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    size_bytes: int
    start_ns: int
    stop_ns: int
    clock_offset_ns: int
    clock_bound_ns: int
    is_tentative: bool
    framework: str
    rank: int
    world_size: int
    local_world_size: int
    step: int
    step_ns: int
    first_step: int
    steps: int
    kineto_bytes: int
    cost: Cost
    problems: _containers.ScalarMap[str, str]
    def __init__(self, key: _Optional[str] = ..., suffix: _Optional[str] = ..., kind: _Optional[str] = ..., status: _Optional[str] = ..., errors: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., size_bytes: _Optional[int] = ..., start_ns: _Optional[int] = ..., stop_ns: _Optional[int] = ..., clock_offset_ns: _Optional[int] = ..., clock_bound_ns: _Optional[int] = ..., is_tentative: bool = ..., framework: _Optional[str] = ..., rank: _Optional[int] = ..., world_size: _Optional[int] = ..., local_world_size: _Optional[int] = ..., step: _Optional[int] = ..., step_ns: _Optional[int] = ..., first_step: _Optional[int] = ..., steps: _Optional[int] = ..., kineto_bytes: _Optional[int] = ..., cost: _Optional[_Union[Cost, _Mapping]] = ..., problems: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Cost(_message.Message):
    __slots__ = ("stall_ns", "peak_bytes", "kept_bytes", "step_before_ns", "step_after_ns")
    STALL_NS_FIELD_NUMBER: _ClassVar[int]
    PEAK_BYTES_FIELD_NUMBER: _ClassVar[int]
    KEPT_BYTES_FIELD_NUMBER: _ClassVar[int]
    STEP_BEFORE_NS_FIELD_NUMBER: _ClassVar[int]
    STEP_AFTER_NS_FIELD_NUMBER: _ClassVar[int]
    stall_ns: int
    peak_bytes: int
    kept_bytes: int
    step_before_ns: int
    step_after_ns: int
    def __init__(self, stall_ns: _Optional[int] = ..., peak_bytes: _Optional[int] = ..., kept_bytes: _Optional[int] = ..., step_before_ns: _Optional[int] = ..., step_after_ns: _Optional[int] = ...) -> None: ...

class SummariseRequest(_message.Message):
    __slots__ = ("session_id", "version", "sources", "clock_offset_ns", "clock_bound_ns", "origin_ns", "session_sources", "wait_ms")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    CLOCK_OFFSET_NS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_BOUND_NS_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_NS_FIELD_NUMBER: _ClassVar[int]
    SESSION_SOURCES_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    version: int
    sources: _containers.RepeatedCompositeFieldContainer[SourceToSummarise]
    clock_offset_ns: int
    clock_bound_ns: int
    origin_ns: int
    session_sources: int
    wait_ms: int
    def __init__(self, session_id: _Optional[str] = ..., version: _Optional[int] = ..., sources: _Optional[_Iterable[_Union[SourceToSummarise, _Mapping]]] = ..., clock_offset_ns: _Optional[int] = ..., clock_bound_ns: _Optional[int] = ..., origin_ns: _Optional[int] = ..., session_sources: _Optional[int] = ..., wait_ms: _Optional[int] = ...) -> None: ...

class SourceToSummarise(_message.Message):
    __slots__ = ("key", "name", "stop_ns")
    KEY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STOP_NS_FIELD_NUMBER: _ClassVar[int]
    key: str
    name: str
    stop_ns: int
    def __init__(self, key: _Optional[str] = ..., name: _Optional[str] = ..., stop_ns: _Optional[int] = ...) -> None: ...

class SummariseReply(_message.Message):
    __slots__ = ("parts",)
    PARTS_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[SummaryPart]
    def __init__(self, parts: _Optional[_Iterable[_Union[SummaryPart, _Mapping]]] = ...) -> None: ...

class SummaryPart(_message.Message):
    __slots__ = ("source", "data", "contents", "failure")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    source: str
    data: bytes
    contents: TraceContents
    failure: str
    def __init__(self, source: _Optional[str] = ..., data: _Optional[bytes] = ..., contents: _Optional[_Union[TraceContents, _Mapping]] = ..., failure: _Optional[str] = ...) -> None: ...

class TraceContents(_message.Message):
    __slots__ = ("planes", "devices", "errors", "warnings")
    PLANES_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    planes: int
    devices: int
    errors: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, planes: _Optional[int] = ..., devices: _Optional[int] = ..., errors: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("session_id", "source", "clock_offset_ns", "clock_bound_ns", "origin_ns", "position", "kineto", "kineto_rank")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CLOCK_OFFSET_NS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_BOUND_NS_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_NS_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    KINETO_FIELD_NUMBER: _ClassVar[int]
    KINETO_RANK_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    source: str
    clock_offset_ns: int
    clock_bound_ns: int
    origin_ns: int
    position: int
    kineto: bool
    kineto_rank: int
    def __init__(self, session_id: _Optional[str] = ..., source: _Optional[str] = ..., clock_offset_ns: _Optional[int] = ..., clock_bound_ns: _Optional[int] = ..., origin_ns: _Optional[int] = ..., position: _Optional[int] = ..., kineto: bool = ..., kineto_rank: _Optional[int] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("position", "total_bytes", "data")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    position: int
    total_bytes: int
    data: bytes
    def __init__(self, position: _Optional[int] = ..., total_bytes: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class UploadRequest(_message.Message):
    __slots__ = ("trace", "url", "verify")
    TRACE_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    trace: FetchRequest
    url: str
    verify: bool
    def __init__(self, trace: _Optional[_Union[FetchRequest, _Mapping]] = ..., url: _Optional[str] = ..., verify: bool = ...) -> None: ...

class UploadReport(_message.Message):
    __slots__ = ("position", "stored", "failure", "planes", "devices", "errors", "warnings")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    PLANES_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    position: int
    stored: bool
    failure: str
    planes: int
    devices: int
    errors: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, position: _Optional[int] = ..., stored: bool = ..., failure: _Optional[str] = ..., planes: _Optional[int] = ..., devices: _Optional[int] = ..., errors: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class AcknowledgeRequest(_message.Message):
    __slots__ = ("session_id", "sources", "rest_is_optional")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    REST_IS_OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    sources: _containers.RepeatedScalarFieldContainer[str]
    rest_is_optional: bool
    def __init__(self, session_id: _Optional[str] = ..., sources: _Optional[_Iterable[str]] = ..., rest_is_optional: bool = ...) -> None: ...

class AcknowledgeReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
