"""The checks behind `xbaton doctor`: whether each host could be captured, without touching its job.

A stock profiler server gets only a connection, since any call would take the job's profiler lock.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from enum import StrEnum
from importlib.metadata import version

from pydantic import BaseModel, Field

from xbaton._clock import SteadyClock
from xbaton._discovery.members import Member
from xbaton._engine.links.agent import AgentLink
from xbaton._engine.links.connecting import connect
from xbaton._engine.links.link import ConnectionSettings, LinkContext
from xbaton._model.manifest import HostKind
from xbaton._session.clocks import format_offset
from xbaton._session.events import Prepared, SourceUpdate
from xbaton._session.timing import MS, S
from xbaton_core.address import Address
from xbaton_core.problems import Code, Problem, relayed
from xbaton_core.status import CaptureError, SourceKind, Status
from xbaton_core.text import format_ns

_MAX_CLOCK_OFFSET_NS = 1 * S
_MAX_CLOCK_BOUND_NS = 10 * MS
_UNRESOLVED = "its name does not resolve"
_FIXES_BY_CAUSE = {
    _UNRESOLVED: "check its spelling, or give its IP address",
    "connection refused": (
        "start `xbaton agent --listen 0.0.0.0:{port}` there, or see why it exited"
    ),
    "no answer": "check that it is up, and that no firewall or NetworkPolicy shuts port {port}",
    "no route to it": "run xbaton inside the cluster's network, or check the firewall",
}
_BARE_SERVER = (
    "it is no agent, so it is taken for a bare profiler server, which anyone can use and which "
    "cannot be checked further without touching the job; start an agent with it as --target"
)


class Check(StrEnum):
    """The checks, in the order in which they run."""

    RESOLVES = "resolves"
    CONNECTS = "connects"
    AUTHENTICATES = "authenticates"
    VERSION = "version"
    SOURCES = "sources"
    CLOCK = "clock"


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


class CheckOutcome(BaseModel):
    result: CheckStatus = CheckStatus.SKIPPED
    summary: str = ""
    fix: str | None = None
    """What is wrong, and what to do about it."""


class Checkup(BaseModel):
    """The outcome of every check of one host, as `doctor --json` prints it."""

    address: str
    name: str | None = None
    pod: str | None = None
    node: str | None = None
    rank: int | None = None
    ok: bool = True
    kind: HostKind | None = None
    clock_offset_ns: int | None = None
    clock_bound_ns: int | None = None
    checks: dict[Check, CheckOutcome] = {check: CheckOutcome() for check in Check}
    for_daemon: bool = Field(False, exclude=True)

    def succeed(self, step: Check, summary: str, warning: str | None = None) -> None:
        result = CheckStatus.WARNING if warning else CheckStatus.OK
        self.checks[step] = CheckOutcome(result=result, summary=summary, fix=warning)

    def fail(self, step: Check, cause: Problem, summary: str = "no") -> None:
        """Record that a check failed, and mark earlier checks that have no outcome as passed."""
        for earlier in list(Check)[: list(Check).index(step)]:
            if self.checks[earlier].result is CheckStatus.SKIPPED:
                self.succeed(earlier, "yes")
        fix = cause.worded(for_daemon=self.for_daemon)
        self.checks[step] = CheckOutcome(result=CheckStatus.FAILED, summary=summary, fix=fix)
        self.ok = False


async def check_hosts(
    members: Sequence[Member], settings: ConnectionSettings, *, for_daemon: bool
) -> list[Checkup]:
    settings = replace(settings, tenant_at={each.address: each.token_of for each in members}.get)
    shared, ours = LinkContext("", settings, SteadyClock(), hosts=1), version("xbaton")
    return await asyncio.gather(*(_check_host(each, shared, ours, for_daemon) for each in members))


async def _check_host(member: Member, shared: LinkContext, ours: str, for_daemon: bool) -> Checkup:
    host = Checkup.model_validate(member, from_attributes=True)
    host.for_daemon = for_daemon
    if member.absence:
        host.fail(Check.RESOLVES, member.absence)
        return host
    address = Address.parse(member.address)
    try:
        async with aclosing(await connect(address, shared)) as link:
            host.succeed(Check.RESOLVES, "yes")
            if not isinstance(link, AgentLink):
                host.kind = HostKind.SERVER
                host.succeed(Check.CONNECTS, "no agent", _BARE_SERVER)
                return host
            host.kind = HostKind.AGENT
            host.succeed(Check.CONNECTS, "yes")
            agent = await link.identify()
    except CaptureError as error:
        _record_failure(host, error, address.port)
    else:
        host.name = agent.name or host.name
        _check_access(host, address, shared.connection)
        _check_version(host, agent, ours)
        _check_sources(host, agent.sources)
        _check_clock(host, agent)
    return host


def _record_failure(host: Checkup, error: CaptureError, port: int) -> None:
    if error.problem.has_code(Code.CANNOT_CONNECT):
        cause = str(error.problem.values["cause"])
        fix = _FIXES_BY_CAUSE.get(cause, "check the port").format(port=port)
        step = Check.RESOLVES if cause == _UNRESOLVED else Check.CONNECTS
        host.fail(step, relayed(f"cannot connect ({cause}); {fix}"))
    elif error.problem.has_code(Code.PROTOCOL_MISMATCH):
        host.fail(Check.VERSION, error.problem, "incompatible")
    else:
        is_denied = error.status is Status.DENIED
        host.fail(Check.AUTHENTICATES if is_denied else Check.CONNECTS, error.problem)


def _check_access(host: Checkup, address: Address, settings: ConnectionSettings) -> None:
    if settings.authorization_for(str(address)) or settings.security.ca:
        host.succeed(Check.AUTHENTICATES, "yes")
        return
    warning = "anyone who can reach it can profile the job; restart the agent with a token"
    host.succeed(Check.AUTHENTICATES, "open", None if address.is_loopback else warning)


def _check_version(host: Checkup, agent: Prepared, ours: str) -> None:
    warning = f"its version is not ours, {ours}; they work together, but upgrade the older"
    theirs = agent.version or "unknown"
    host.succeed(Check.VERSION, theirs, None if theirs == ours else warning)


def _check_sources(host: Checkup, sources: Sequence[SourceUpdate]) -> None:
    jobs = [source for source in sources if source.kind is SourceKind.PROFILER]
    workers = [source for source in jobs if not (source.is_tentative or source.status)]
    kinds = Counter(
        (source.framework or "target") if source in jobs else source.kind.value
        for source in sources
        if not (source.status or (workers and source.is_tentative))
    )
    summary = ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "none"
    ranks = max((source.local_world_size or 0 for source in jobs), default=0)
    warning = None
    if len(workers) < ranks:
        warning = (
            f"it runs {ranks} ranks, but only {len(workers)} are at work and attached; "
            "check whether the others are starting, or died"
        )
    elif not sources:
        warning = (
            "no job is attached, so a capture would hold only the host's counters; start the job "
            "with `xbaton run` and the agent's --socket, or give the agent a --target"
        )
    if errors := [text for source in sources for text in source.errors]:
        host.fail(Check.SOURCES, errors[0], summary)
    else:
        host.succeed(Check.SOURCES, summary, warning)


def _check_clock(host: Checkup, agent: Prepared) -> None:
    offset_ns = host.clock_offset_ns = agent.clock.middle_ns
    bound_ns = host.clock_bound_ns = agent.clock.distance_ns(offset_ns)
    warning = None
    if bound_ns > _MAX_CLOCK_BOUND_NS:
        warning = (
            f"round trips are too slow to align it within {format_ns(_MAX_CLOCK_BOUND_NS)}; "
            "run xbaton nearer to the hosts, or on a machine with less load"
        )
    elif abs(offset_ns) > _MAX_CLOCK_OFFSET_NS:
        warning = (
            f"its clock is over {format_ns(_MAX_CLOCK_OFFSET_NS)} from ours; "
            "captures correct that, but check the time service on both machines"
        )
    host.succeed(Check.CLOCK, format_offset(offset_ns, bound_ns), warning)
