from xbaton_protos import counters_pb2 as _counters_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class History(_message.Message):
    __slots__ = ("start_at_ns", "taken_at_ns", "process", "host")
    START_AT_NS_FIELD_NUMBER: _ClassVar[int]
    TAKEN_AT_NS_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    start_at_ns: int
    taken_at_ns: int
    process: ProcessHistory
    host: _counters_pb2.HostHistory
    def __init__(self, start_at_ns: _Optional[int] = ..., taken_at_ns: _Optional[int] = ..., process: _Optional[_Union[ProcessHistory, _Mapping]] = ..., host: _Optional[_Union[_counters_pb2.HostHistory, _Mapping]] = ...) -> None: ...

class ProcessHistory(_message.Message):
    __slots__ = ("program", "pid", "framework", "rank", "world_size", "job", "folder", "gpus", "attached_at_ns", "lacks_hook", "step", "steps_seen", "moved_at_ns", "runs", "steps", "samples", "places", "pauses", "present", "ending", "settled_at_ns", "is_ever_idle")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    ATTACHED_AT_NS_FIELD_NUMBER: _ClassVar[int]
    LACKS_HOOK_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STEPS_SEEN_FIELD_NUMBER: _ClassVar[int]
    MOVED_AT_NS_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    PAUSES_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    SETTLED_AT_NS_FIELD_NUMBER: _ClassVar[int]
    IS_EVER_IDLE_FIELD_NUMBER: _ClassVar[int]
    program: str
    pid: int
    framework: str
    rank: int
    world_size: int
    job: str
    folder: str
    gpus: _containers.RepeatedScalarFieldContainer[str]
    attached_at_ns: int
    lacks_hook: bool
    step: int
    steps_seen: int
    moved_at_ns: int
    runs: _containers.RepeatedCompositeFieldContainer[Steps]
    steps: _containers.RepeatedCompositeFieldContainer[Steps]
    samples: _containers.RepeatedCompositeFieldContainer[Sample]
    places: _containers.RepeatedCompositeFieldContainer[Frame]
    pauses: _containers.RepeatedCompositeFieldContainer[Pause]
    present: _containers.RepeatedCompositeFieldContainer[Look]
    ending: Ending
    settled_at_ns: int
    is_ever_idle: bool
    def __init__(self, program: _Optional[str] = ..., pid: _Optional[int] = ..., framework: _Optional[str] = ..., rank: _Optional[int] = ..., world_size: _Optional[int] = ..., job: _Optional[str] = ..., folder: _Optional[str] = ..., gpus: _Optional[_Iterable[str]] = ..., attached_at_ns: _Optional[int] = ..., lacks_hook: bool = ..., step: _Optional[int] = ..., steps_seen: _Optional[int] = ..., moved_at_ns: _Optional[int] = ..., runs: _Optional[_Iterable[_Union[Steps, _Mapping]]] = ..., steps: _Optional[_Iterable[_Union[Steps, _Mapping]]] = ..., samples: _Optional[_Iterable[_Union[Sample, _Mapping]]] = ..., places: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., pauses: _Optional[_Iterable[_Union[Pause, _Mapping]]] = ..., present: _Optional[_Iterable[_Union[Look, _Mapping]]] = ..., ending: _Optional[_Union[Ending, _Mapping]] = ..., settled_at_ns: _Optional[int] = ..., is_ever_idle: bool = ...) -> None: ...

class Steps(_message.Message):
    __slots__ = ("first", "count", "start_at_ns", "end_at_ns", "median_ns", "loader_ns", "gc_ns", "compile_ns", "collectives", "is_captured")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    START_AT_NS_FIELD_NUMBER: _ClassVar[int]
    END_AT_NS_FIELD_NUMBER: _ClassVar[int]
    MEDIAN_NS_FIELD_NUMBER: _ClassVar[int]
    LOADER_NS_FIELD_NUMBER: _ClassVar[int]
    GC_NS_FIELD_NUMBER: _ClassVar[int]
    COMPILE_NS_FIELD_NUMBER: _ClassVar[int]
    COLLECTIVES_FIELD_NUMBER: _ClassVar[int]
    IS_CAPTURED_FIELD_NUMBER: _ClassVar[int]
    first: int
    count: int
    start_at_ns: int
    end_at_ns: int
    median_ns: int
    loader_ns: int
    gc_ns: int
    compile_ns: int
    collectives: int
    is_captured: bool
    def __init__(self, first: _Optional[int] = ..., count: _Optional[int] = ..., start_at_ns: _Optional[int] = ..., end_at_ns: _Optional[int] = ..., median_ns: _Optional[int] = ..., loader_ns: _Optional[int] = ..., gc_ns: _Optional[int] = ..., compile_ns: _Optional[int] = ..., collectives: _Optional[int] = ..., is_captured: bool = ...) -> None: ...

class Sample(_message.Message):
    __slots__ = ("at_ns", "memory_bytes", "place", "is_waiting")
    AT_NS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    IS_WAITING_FIELD_NUMBER: _ClassVar[int]
    at_ns: int
    memory_bytes: int
    place: int
    is_waiting: bool
    def __init__(self, at_ns: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., place: _Optional[int] = ..., is_waiting: bool = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("function", "file", "line")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    function: str
    file: str
    line: int
    def __init__(self, function: _Optional[str] = ..., file: _Optional[str] = ..., line: _Optional[int] = ...) -> None: ...

class Pause(_message.Message):
    __slots__ = ("step", "start_at_ns", "end_at_ns", "usual_ns", "allowed_ns", "is_warm_up", "is_captured", "looks", "place")
    STEP_FIELD_NUMBER: _ClassVar[int]
    START_AT_NS_FIELD_NUMBER: _ClassVar[int]
    END_AT_NS_FIELD_NUMBER: _ClassVar[int]
    USUAL_NS_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_NS_FIELD_NUMBER: _ClassVar[int]
    IS_WARM_UP_FIELD_NUMBER: _ClassVar[int]
    IS_CAPTURED_FIELD_NUMBER: _ClassVar[int]
    LOOKS_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    step: int
    start_at_ns: int
    end_at_ns: int
    usual_ns: int
    allowed_ns: int
    is_warm_up: bool
    is_captured: bool
    looks: _containers.RepeatedCompositeFieldContainer[Look]
    place: str
    def __init__(self, step: _Optional[int] = ..., start_at_ns: _Optional[int] = ..., end_at_ns: _Optional[int] = ..., usual_ns: _Optional[int] = ..., allowed_ns: _Optional[int] = ..., is_warm_up: bool = ..., is_captured: bool = ..., looks: _Optional[_Iterable[_Union[Look, _Mapping]]] = ..., place: _Optional[str] = ...) -> None: ...

class Look(_message.Message):
    __slots__ = ("at_ns", "state", "stack", "names", "why_no_stack", "groups", "is_idle", "cpu_ns", "holds_gil", "why_no_groups")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ANSWERED: _ClassVar[Look.State]
        SILENT: _ClassVar[Look.State]
        STOPPED: _ClassVar[Look.State]
        UNHOOKED: _ClassVar[Look.State]
    ANSWERED: Look.State
    SILENT: Look.State
    STOPPED: Look.State
    UNHOOKED: Look.State
    AT_NS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    WHY_NO_STACK_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    IS_IDLE_FIELD_NUMBER: _ClassVar[int]
    CPU_NS_FIELD_NUMBER: _ClassVar[int]
    HOLDS_GIL_FIELD_NUMBER: _ClassVar[int]
    WHY_NO_GROUPS_FIELD_NUMBER: _ClassVar[int]
    at_ns: int
    state: Look.State
    stack: _containers.RepeatedCompositeFieldContainer[Frame]
    names: _containers.RepeatedScalarFieldContainer[str]
    why_no_stack: str
    groups: _containers.RepeatedCompositeFieldContainer[Group]
    is_idle: bool
    cpu_ns: int
    holds_gil: bool
    why_no_groups: str
    def __init__(self, at_ns: _Optional[int] = ..., state: _Optional[_Union[Look.State, str]] = ..., stack: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., names: _Optional[_Iterable[str]] = ..., why_no_stack: _Optional[str] = ..., groups: _Optional[_Iterable[_Union[Group, _Mapping]]] = ..., is_idle: bool = ..., cpu_ns: _Optional[int] = ..., holds_gil: bool = ..., why_no_groups: _Optional[str] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("name", "description", "members", "enqueued", "completed", "pending", "is_numbered_apart")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    ENQUEUED_FIELD_NUMBER: _ClassVar[int]
    COMPLETED_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    IS_NUMBERED_APART_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    members: _containers.RepeatedCompositeFieldContainer[Ranks]
    enqueued: int
    completed: int
    pending: _containers.RepeatedCompositeFieldContainer[Operation]
    is_numbered_apart: bool
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., members: _Optional[_Iterable[_Union[Ranks, _Mapping]]] = ..., enqueued: _Optional[int] = ..., completed: _Optional[int] = ..., pending: _Optional[_Iterable[_Union[Operation, _Mapping]]] = ..., is_numbered_apart: bool = ...) -> None: ...

class Ranks(_message.Message):
    __slots__ = ("first", "count", "stride")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    first: int
    count: int
    stride: int
    def __init__(self, first: _Optional[int] = ..., count: _Optional[int] = ..., stride: _Optional[int] = ...) -> None: ...

class Operation(_message.Message):
    __slots__ = ("number", "name", "inputs", "is_transfer", "peer")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    IS_TRANSFER_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    number: int
    name: str
    inputs: str
    is_transfer: bool
    peer: int
    def __init__(self, number: _Optional[int] = ..., name: _Optional[str] = ..., inputs: _Optional[str] = ..., is_transfer: bool = ..., peer: _Optional[int] = ...) -> None: ...

class Ending(_message.Message):
    __slots__ = ("at_ns", "is_orderly", "status", "exception", "stack", "is_out_of_memory")
    AT_NS_FIELD_NUMBER: _ClassVar[int]
    IS_ORDERLY_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    EXCEPTION_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    IS_OUT_OF_MEMORY_FIELD_NUMBER: _ClassVar[int]
    at_ns: int
    is_orderly: bool
    status: int
    exception: str
    stack: _containers.RepeatedCompositeFieldContainer[Frame]
    is_out_of_memory: bool
    def __init__(self, at_ns: _Optional[int] = ..., is_orderly: bool = ..., status: _Optional[int] = ..., exception: _Optional[str] = ..., stack: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., is_out_of_memory: bool = ...) -> None: ...
