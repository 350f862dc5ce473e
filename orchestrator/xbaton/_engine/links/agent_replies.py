"""Validating an agent's replies, and translating them. The agent may be broken, or newer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import grpc
from pydantic import TypeAdapter

from xbaton._model.manifest import Cost, HostKind
from xbaton._session.events import Contents, Prepared, SourceUpdate
from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.steering import Stamp
from xbaton_core.problems import Code, Problem, problem, relayed
from xbaton_core.rpc import agent_protocol as rpc
from xbaton_core.rpc.channels import CONNECTION_ERRORS, connection_fault
from xbaton_core.status import CaptureError, SourceKind, Status, failure
from xbaton_core.text import printable
from xbaton_protos import agent_pb2 as pb

E = TypeVar("E", Status, SourceKind)

_PROBLEM = TypeAdapter(Problem)
_MAX_NAME_LENGTH = 255
_MAX_SOURCES = 4096
_MAX_REPORTED_BYTES = 4 * 2**20
# In the year 2116. Sums of such instants still fit the protocol's fields.
_MAX_INSTANT_NS = 2**62


class ReportLimit:
    """Bounds the sources and warnings in all of one agent's reports, since a session keeps them."""

    def __init__(self) -> None:
        self._source_bytes: dict[str, int] = {}
        self._warnings: set[str] = set()

    def add(self, report: pb.CaptureReport) -> None:
        for source in report.sources:
            known_bytes = self._source_bytes.get(source.key, 0)
            self._source_bytes[source.key] = max(known_bytes, source.ByteSize())
        self._warnings.update(report.warnings)
        total_bytes = sum(self._source_bytes.values()) + sum(map(len, self._warnings))
        count = len(self._source_bytes) + len(self._warnings)
        if count > _MAX_SOURCES or total_bytes > _MAX_REPORTED_BYTES:
            raise failure(Code.REPORTS_GROW)


def capture_error(error: grpc.aio.AioRpcError, if_gone: Status, if_denied: Code) -> CaptureError:
    details = printable(error.details() or error.code().name)
    if status := dict(tuple(error.trailing_metadata() or ())).get(rpc.STATUS_KEY):
        known = _parse_enum(Status, str(status), Status.FAILED)
        return CaptureError(Status.FAILED if known is Status.OK else known, details)
    if error.code() is grpc.StatusCode.UNAUTHENTICATED:
        return CaptureError(Status.DENIED, problem(if_denied))
    if error.code() not in CONNECTION_ERRORS:
        return failure(Code.AGENT_FAILED, cause=details)
    hint = problem(Code.GATHER_LATER) if if_gone is Status.LOST else None
    return failure(Code.AGENT_SILENT, if_gone, cause=connection_fault(error), hint=hint)


def clock_stamp(reply: object) -> Stamp:
    if not isinstance(reply, pb.ClockReply):
        raise failure(Code.NO_CLOCK_READING)
    if not 0 < reply.now_ns < _MAX_INSTANT_NS:
        raise failure(Code.CLOCK_NOT_SET, reading=str(reply.now_ns))
    return Stamp(reply.raw_ns, reply.now_ns)


def prepared(address: str, reply: pb.PrepareReply, clock: Reading) -> Prepared:
    return Prepared(
        address,
        printable(reply.name[:_MAX_NAME_LENGTH]),
        HostKind.AGENT,
        reply.instance,
        clock,
        source_updates(reply.sources),
        version=printable(reply.version),
        protocol=agree_on_protocol(reply),
    )


def agree_on_protocol(reply: pb.PrepareReply) -> int:
    protocol = min(rpc.PROTOCOL, reply.protocol)
    if protocol < max(rpc.OLDEST_PROTOCOL, reply.oldest_protocol):
        older = "the agent" if reply.protocol < rpc.PROTOCOL else "this coordinator"
        raise failure(Code.PROTOCOL_MISMATCH, theirs=reply.protocol, ours=rpc.PROTOCOL, older=older)
    return protocol


def source_updates(reports: Sequence[pb.SourceReport]) -> tuple[SourceUpdate, ...]:
    if len(reports) > _MAX_SOURCES:
        raise failure(Code.TOO_MANY_SOURCES, limit=_MAX_SOURCES)
    return tuple(
        SourceUpdate(
            key=report.key,
            suffix=report.suffix,
            kind=_parse_enum(SourceKind, report.kind, SourceKind.PROFILER),
            status=_parse_enum(Status, report.status, Status.FAILED) if report.status else None,
            errors=problems_of(report.errors, report.problems),
            warnings=problems_of(report.warnings, report.problems),
            size_bytes=report.size_bytes,
            start_ns=report.start_ns,
            stop_ns=report.stop_ns,
            own_clock_offset_ns=report.clock_offset_ns,
            own_clock_bound_ns=report.clock_bound_ns,
            is_tentative=report.is_tentative,
            framework=printable(report.framework) or None,
            rank=report.rank if report.HasField("rank") else None,
            world_size=report.world_size or None,
            local_world_size=report.local_world_size or None,
            step=report.step,
            step_ns=report.step_ns,
            steps=range(report.first_step, report.first_step + report.steps),
            kineto_bytes=report.kineto_bytes,
            cost=_cost_of(report.cost) if report.HasField("cost") else None,
        )
        for report in reports
    )


def contents_of(trace: pb.TraceContents | pb.UploadReport) -> Contents:
    errors, warnings = problems_of(trace.errors), problems_of(trace.warnings)
    return Contents(trace.planes, trace.devices, errors, warnings)


def problems_of(texts: Sequence[str], as_json: Mapping[str, str] = {}) -> tuple[Problem, ...]:
    """Turn an agent's sentences into problems. Use a sentence's JSON only if the two agree."""
    if not texts:
        return ()

    def parse(text: str) -> Problem:
        with suppress(KeyError, OverflowError, ValueError):
            if text in as_json and str(found := _PROBLEM.validate_json(as_json[text])) == text:
                return found
        return relayed(text)

    return tuple(parse(printable(text)) for text in texts)


def _cost_of(cost: pb.Cost) -> Cost:
    return Cost(
        stall_ns=cost.stall_ns,
        peak_bytes=cost.peak_bytes,
        kept_bytes=cost.kept_bytes,
        step_before_ns=cost.step_before_ns or None,
        step_after_ns=cost.step_after_ns or None,
    )


def _parse_enum(kind: type[E], value: str, otherwise: E) -> E:
    """Return the enum member, or `otherwise` for a value that only a newer agent knows."""
    try:
        return kind(value)
    except ValueError:
        return otherwise
