"""Which sources an agent has now, and what they are called."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from xbaton_agent._attach.hook_socket import HookSocket
from xbaton_agent._attach.names import NO_FRAMEWORK, descends_from_worker, suffixes
from xbaton_agent._attach.process import AttachedProcess, ProcessInfo
from xbaton_agent._counters.window import CounterSampler, sample_counters
from xbaton_agent._hook import wire
from xbaton_agent._sources.dumps import DebuggerDump
from xbaton_agent._sources.hooked import HookedProcess
from xbaton_agent._sources.missing import MissingJob
from xbaton_agent._sources.source import TraceSource
from xbaton_agent._sources.stacks import StackSampler
from xbaton_core.address import Address
from xbaton_core.clock.probing import Prober
from xbaton_core.problems import Code, problem
from xbaton_core.status import CaptureError, SourceKind
from xbaton_core.text import plural
from xbaton_protos.agent_pb2 import SourceReport

_Processes = dict[AttachedProcess, ProcessInfo]

_MAX_DUMPS = 8
# A worker's helpers exit soon after the worker, whose name should stay in the error message.
_HELPERS_END_WITHIN_S = 30
_ONLY_COUNTERS = "the agent has no job to profile, so it gave only the host's counters; "


class SourceRegistry:
    def __init__(
        self, targets: Sequence[Address], dumps: Sequence[Path], py_spy: str | None
    ) -> None:
        self.hooks = HookSocket()
        self.hooks.detach_listeners.append(self._note_detached)
        self.socket_path: Path | None = None
        self.sample_counters: CounterSampler = sample_counters
        self._prober = Prober(time.time_ns)
        self._py_spy = py_spy
        self.has_targets = bool(targets)
        self._last_ended: tuple[ProcessInfo, datetime] | None = None
        """The last source process that exited, and when."""
        self._configured = [*_name_targets(targets, self._prober), *_name_dumps(dumps)]

    async def refresh(self, timeout_s: float) -> None:
        """Ask each process to describe itself. Unasked, hooks report changes only once a second."""
        await self.hooks.repair_and_wait(timeout_s)
        asked = (each.ask_within("describe", timeout_s) for each in self.hooks.processes)
        for outcome in await asyncio.gather(*asked, return_exceptions=True):
            if isinstance(outcome, BaseException) and not isinstance(outcome, CaptureError):
                raise outcome

    def sources(self) -> list[TraceSource]:
        chosen, sampled = self._choose()
        sources = [*self._configured, *self._missing(has_hooked_job=bool(chosen or sampled))]
        for hooked in _name_processes(chosen | sampled, self._prober):
            if hooked.process in chosen:
                sources += [hooked, *_dumps_of(hooked)]
            if self._py_spy and hooked.process in sampled:
                sources.append(StackSampler(hooked, self._py_spy))
        return sources

    def explain_no_sources(self) -> str:
        if attached := len(self._described()):
            return (
                f"{_ONLY_COUNTERS}of {plural(attached, 'attached process')}, none has used "
                "PyTorch, JAX, TensorFlow or xbaton_agent.span yet; --sample-stacks needs none"
            )
        needs_flag = self.socket_path and str(self.socket_path) != wire.default_socket()
        flag = f" --socket {self.socket_path}" if needs_flag else ""
        first = "start the job with" if self.socket_path else "give it a --socket for"
        return f"{_ONLY_COUNTERS}{first} `xbaton run{flag}`, or give the agent a --target"

    def _choose(self) -> tuple[_Processes, _Processes]:
        """Return the processes to profile, and those whose stacks are worth sampling."""
        described = self._described()
        chosen = {each: info for each, info in described.items() if _is_source(info, described)}
        sampled = {each: info for each, info in chosen.items() if info.role == wire.WORKER}
        if self._py_spy and not sampled:  # No process is a known worker, so any may be one.
            sampled = {each: info for each, info in described.items() if info.role != wire.HELPER}
        return chosen, sampled

    def _note_detached(self, process: AttachedProcess) -> None:
        if not (info := process.description) or info.role == wire.HELPER:
            return
        if not any(process in each for each in self._choose()):
            return
        now = datetime.now(UTC)
        if self._last_ended and info.role != wire.WORKER:
            earlier, ended = self._last_ended
            if (
                earlier.role == wire.WORKER
                and (now - ended).total_seconds() < _HELPERS_END_WITHIN_S
            ):
                return
        self._last_ended = info, now

    def _missing(self, *, has_hooked_job: bool) -> Iterator[MissingJob]:
        if self.has_targets and not has_hooked_job:
            return  # The targets are the job, and each reports for itself.
        if self.hooks.fault:
            text = f"no job can attach, as the agent's socket was removed: {self.hooks.fault}"
            yield MissingJob("socket", "socket", text)
        elif self._last_ended and not has_hooked_job:
            info, ended = self._last_ended
            program, at = info.program or NO_FRAMEWORK, f"{ended:%Y-%m-%d %H:%M:%S}"
            cause = problem(Code.JOB_GONE, program=program, pid=info.pid, rank=info.rank, utc=at)
            yield MissingJob("job", "", cause)

    def _described(self) -> _Processes:
        processes = (each for each in self.hooks.processes if each.visible_pid != os.getpid())
        return {process: process.description for process in processes if process.description}


def _is_source(info: ProcessInfo, described: _Processes) -> bool:
    """Whether a process is a worker, or has a framework and descends from no worker with one."""
    if info.role != wire.MAYBE or info.framework == NO_FRAMEWORK:
        return info.role == wire.WORKER
    return not descends_from_worker(info, described.values())


def _name_processes(chosen: _Processes, prober: Prober) -> Iterator[HookedProcess]:
    ordered = sorted(chosen, key=lambda each: (chosen[each].rank or 0, chosen[each].pid))
    for process, suffix in zip(ordered, suffixes([chosen[each] for each in ordered]), strict=True):
        yield HookedProcess(process, chosen[process], suffix, prober)


def _dumps_of(hooked: HookedProcess) -> Iterator[DebuggerDump]:
    for number, (folder, kept) in enumerate(list(hooked.description.dumps.items())[:_MAX_DUMPS]):
        report = hooked.companion_report(_dump_name(number), SourceKind.DEBUGGER)
        yield DebuggerDump(folder, report, hooked.flush_dumps, kept)


def _name_dumps(folders: Sequence[Path]) -> Iterator[DebuggerDump]:
    for number, folder in enumerate(folders):
        name = _dump_name(number)
        report = SourceReport(key=name, suffix=name, kind=SourceKind.DEBUGGER)
        yield DebuggerDump(str(folder), report)


def _dump_name(number: int) -> str:
    return f"debugger-{number + 1}" if number else "debugger"


def _name_targets(addresses: Sequence[Address], prober: Prober) -> Iterator[TraceSource]:
    """Yield the targets, each with the shortest suffix that tells it from the others."""
    ports = Counter(address.port for address in addresses)
    for address in addresses:
        from xbaton_agent._sources.target import Target  # An agent without targets loads no h2.

        suffix = str(address.port) if ports[address.port] == 1 else f"{address.host}-{address.port}"
        yield Target(address, suffix if addresses[1:] else "", prober)
