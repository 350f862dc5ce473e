"""Validating an agent's replies, and translating them. The agent may be broken, or newer."""

from collections.abc import Sequence
from typing import TypeVar

import grpc

from xbaton._model.manifest import Cost
from xbaton._session.events import SourceNews
from xbaton_core.rpc import agent_protocol as rpc
from xbaton_core.rpc.channels import GONE, connection_fault
from xbaton_core.status import CaptureError, SourceKind, Status
from xbaton_core.text import printable
from xbaton_protos import agent_pb2 as pb

E = TypeVar("E", Status, SourceKind)

_MAX_SOURCES = 4096
_MAX_REPORTED_BYTES = 4 * 2**20
# In the year 2116. Sums of such instants still fit the protocol's fields.
_MAX_INSTANT_NS = 2**62


class ProtocolMismatchError(CaptureError):
    pass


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
            message = "the agent reports ever more sources or warnings; see its log"
            raise CaptureError(Status.FAILED, message)


def denial_message(*, has_token: bool, is_withheld: bool) -> str:
    if is_withheld:
        return (
            "the agent wants a token, and a daemon without `tokens` sends that only to configured "
            "hosts; put this address in a group, list it with its port in allowed_addresses, or "
            "add `tokens`"
        )
    cause = "refused our token" if has_token else "wants a token"
    return f"the agent {cause}; give its own with --token-file or XBATON_TOKEN"


def capture_error(error: grpc.aio.AioRpcError, if_gone: Status, if_denied: str) -> CaptureError:
    details = printable(error.details() or error.code().name)
    if status := dict(tuple(error.trailing_metadata() or ())).get(rpc.STATUS_KEY):
        known = _parse_enum(Status, str(status), Status.FAILED)
        return CaptureError(Status.FAILED if known is Status.OK else known, details)
    if error.code() is grpc.StatusCode.UNAUTHENTICATED:
        return CaptureError(Status.DENIED, if_denied)
    if error.code() not in GONE:
        return CaptureError(Status.FAILED, f"the agent failed ({details}); see its log")
    message = f"the agent stopped answering ({connection_fault(error)}); check its host and log"
    if if_gone is Status.LOST:
        message += "; once it is back, `xbaton gather` fetches what it spooled"
    return CaptureError(if_gone, message)


def clock_stamps(reply: object) -> tuple[int, int]:
    if not isinstance(reply, pb.ClockReply):
        raise CaptureError(Status.FAILED, "the agent does not tell the time; see its log")
    if not 0 < reply.now_ns < _MAX_INSTANT_NS:
        raise CaptureError(Status.FAILED, f"its clock reads {reply.now_ns} ns; set it")
    return reply.now_ns, reply.now_ns


def agree_on_protocol(reply: pb.PrepareReply) -> int:
    protocol = min(rpc.PROTOCOL, reply.protocol)
    if protocol < max(rpc.OLDEST_PROTOCOL, reply.oldest_protocol):
        older = "the agent" if reply.protocol < rpc.PROTOCOL else "this coordinator"
        raise ProtocolMismatchError(
            Status.FAILED,
            f"the agent speaks protocol {reply.protocol} and this coordinator {rpc.PROTOCOL}; "
            f"upgrade {older}",
        )
    return protocol


def source_news(reports: Sequence[pb.SourceReport]) -> tuple[SourceNews, ...]:
    if len(reports) > _MAX_SOURCES:
        raise CaptureError(Status.FAILED, f"the agent reports more than {_MAX_SOURCES} sources")
    return tuple(
        SourceNews(
            key=report.key,
            suffix=report.suffix,
            kind=_parse_enum(SourceKind, report.kind, SourceKind.PROFILER),
            status=_parse_enum(Status, report.status, Status.FAILED) if report.status else None,
            errors=tuple(map(printable, report.errors)),
            warnings=tuple(map(printable, report.warnings)),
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
    return next((member for member in kind if member.value == value), otherwise)
