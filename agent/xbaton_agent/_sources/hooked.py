"""A process with the hook as one of an agent's sources."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from xbaton_agent._attach.process import AttachedProcess, HookReply, ProcessInfo, silence_error
from xbaton_agent._conversions.runner import Receiver, convert, outline_of
from xbaton_agent._hook import wire
from xbaton_agent._sources.source import CHECK_TIMEOUT_S, Content, RecordedTrace, RecordRequest
from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.probing import Prober, Stamps
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.status import CaptureError, SourceKind, Status, failure
from xbaton_core.tasks import with_helpers
from xbaton_core.text import printable
from xbaton_protos.agent_pb2 import Cost, SourceReport
from xbaton_protos.profiler_pb2 import ProfileOptions
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._format.devices import NO_DEVICE_EVENTS, has_device_events
from xbaton_xspace._format.environment import START, STOP, environment_plane
from xbaton_xspace._format.outline import Outline
from xbaton_xspace._format.samples import SAMPLES_PLANE

_PROBES = 24
_HEARTBEAT_S = 1.0
_TIMEOUT_S = 30
# An export holds Python's lock, and can take minutes for a large device trace.
_EXPORT_TIMEOUT_S = 900
# How long a result may wait for the job to make a step after its stall.
_MAX_WAIT_FOR_STEP_NS = 10 * 10**9
_COST_POLL_S = 0.05
_DEVICES = (ProfileOptions.GPU, ProfileOptions.TPU, ProfileOptions.PLUGGABLE_DEVICE)


class HookedProcess:
    def __init__(
        self, process: AttachedProcess, description: ProcessInfo, suffix: str, prober: Prober
    ) -> None:
        self.process = process
        self.description = description
        self.suffix = suffix
        self.own_clock: Reading | None = None
        self._prober = prober
        self._checked = False
        self._step = self._step_ns = 0

    def blank_report(self) -> SourceReport:
        return SourceReport(
            key=self.process.key,
            suffix=self.suffix,
            kind=SourceKind.PROFILER,
            is_tentative=self.description.role == wire.MAYBE,
            framework=self.description.framework,
            rank=self.description.rank,
            world_size=self.description.world_size,
            local_world_size=self.description.local_world_size,
            step=self._step or int(self.description.has_steps),  # 1 if the count is not yet known.
            step_ns=self._step_ns,
        )

    def companion_report(self, name: str, kind: SourceKind) -> SourceReport:
        """Return the blank report of another source that observes this process."""
        suffix = f"{self.suffix}-{name}".removeprefix("-")
        key, rank = f"{self.process.key}/{name}", self.description.rank
        return SourceReport(key=key, suffix=suffix, kind=kind, rank=rank)

    async def flush_dumps(self) -> None:
        (await self.process.ask_within("flush", CHECK_TIMEOUT_S)).raise_if_error()

    async def check(self, timeout_s: float = CHECK_TIMEOUT_S) -> None:
        if (theirs := self.description.protocol) != wire.HOOK_PROTOCOL:
            older = "the job's xbaton" if theirs < wire.HOOK_PROTOCOL else "the agent"
            raise CaptureError(Status.FAILED, f"its hook speaks protocol {theirs}; upgrade {older}")

        async def probe() -> Stamps:
            now_ns = (await self.process.ask_within("clock", timeout_s)).values["now_ns"]
            return lambda: (now_ns, now_ns)

        # Only a preloaded library gives a process on this kernel a clock of its own.
        shares_our_clock = (await self._prober.measure(probe, 2)).admits(0)
        self.own_clock = None if shares_our_clock else await self._prober.measure(probe, _PROBES)
        reply = await self.process.ask_within("check", timeout_s)
        reply.raise_if_error()
        self._step = reply.values["step"]
        self._step_ns = round(fmean(reply.values["step_lengths_ns"] or [0]))
        self._checked = True

    async def record(self, request: RecordRequest) -> RecordedTrace:
        if not self._checked:
            await self.check()
        window, steps = request.window, request.steps if self._step else range(0)
        offset_ns = self.own_clock.middle_ns if self.own_clock else 0
        message = {
            "do": "record",
            "options": plain_options(request.options),
            "start_ns": window.start_ns - time.monotonic_ns() + time.time_ns() + offset_ns,
            "duration_ms": (window.end_ns - window.start_ns) // 10**6,
            "first_step": steps.start,
            "steps": len(steps),
            "budget_bytes": request.budget_bytes,
            "stack_samples": request.stack_samples,
        }
        try:
            asking = self.process.ask(message, request.files)
            helpers = self._supervise(request), self._forward_early_end(request)
            reply = await with_helpers(asking, *helpers)
        except BaseException:
            with suppress(CaptureError):
                self.process.tell({"do": "stop"})
            raise
        finally:
            self.process.on_notice = None
        request.on_stopped()
        reply.raise_if_error()
        # An older hook omits this, but never starts its profiler before the requested start.
        starting_ns = reply.values.get("starting_ns", message["start_ns"])
        stopped_ns = time.monotonic_ns()
        recorded = await self._build(reply, starting_ns, request.receive)
        first_step, parts = reply.values.get("first_step", 0), list(recorded.parts)
        warnings: list[str | Problem] = list(self.description.warnings)
        warnings += map(printable, reply.values["warnings"])
        if request.budget_bytes and not self.description.keeps_budget:
            warnings.append(problem(Code.HOOK_WITHOUT_BUDGET))
        if _lacks_device_warning(request.options, reply, recorded.outline):
            parts.append(XSpace(warnings=[NO_DEVICE_EVENTS]).SerializeToString())
        return replace(
            recorded,
            parts=parts,
            own_clock=self.own_clock,
            steps=range(first_step, first_step + reply.values.get("steps", 0)),
            warnings=warnings,
            stop_ns=reply.values["stop_ns"],
            cost=await self._final_cost(reply, stopped_ns),
        )

    async def _final_cost(self, reply: HookReply, stopped_ns: int) -> Cost | None:
        """Return the cost, with the duration of a step after the capture if one ends soon."""
        if not (cost := _cost_in(reply)):
            return None
        wait_ns = min(4 * cost.step_before_ns + cost.stall_ns, _MAX_WAIT_FOR_STEP_NS)
        deadline_ns = stopped_ns + wait_ns * (0 < 2 * cost.step_before_ns < wait_ns)
        with suppress(CaptureError):  # The process may have ended, and its trace is good.
            while True:
                cost = _cost_in(await self.process.ask_within("cost", CHECK_TIMEOUT_S)) or cost
                if cost.step_after_ns or time.monotonic_ns() >= deadline_ns:
                    break
                await asyncio.sleep(_COST_POLL_S)
        return cost

    async def _forward_early_end(self, request: RecordRequest) -> None:
        async for end_step in request.early_end.changes():
            verb = "shorten" if self.description.keeps_budget else "stop"
            with suppress(CaptureError):  # The reply to "record" reports the failure.
                self.process.tell({"do": verb, "end_step": end_step})

    async def _supervise(self, request: RecordRequest) -> None:
        """Renew the hook's lease, forward an early stop, and raise if the process has frozen."""
        window, limit_s = request.window, _TIMEOUT_S

        def on_notice(message: Mapping[str, Any]) -> None:
            nonlocal limit_s
            if message["news"] == "stopping":
                limit_s = _EXPORT_TIMEOUT_S
                request.on_stopped()
            elif message["news"] == "budget":
                request.propose_end(_unsigned(message["end_step"]))

        self.process.on_notice, self.process.heard_at = on_notice, time.monotonic()
        while (silent_s := time.monotonic() - self.process.heard_at) < limit_s:
            if window.is_closed and silent_s > CHECK_TIMEOUT_S and self.process.is_suspended:
                break
            if silent_s < _TIMEOUT_S:
                with suppress(CaptureError):  # The reply to "record" reports the failure.
                    self.process.tell({"do": "stop" if window.was_stopped else "clock"})
            if window.was_stopped:
                await asyncio.sleep(_HEARTBEAT_S)
            else:
                await window.wait_until(time.monotonic_ns() + round(_HEARTBEAT_S * 1e9))
        raise silence_error(Status.LOST, silent_s)

    async def _build(self, reply: HookReply, starting_ns: int, receive: Receiver) -> RecordedTrace:
        """Build the trace. The profiler started between `starting_ns` and the reply's start_ns."""
        files, description = reply.files, self.description
        start_ns, stop_ns = window_ns = reply.values["start_ns"], reply.values["stop_ns"]
        place = {"rank": description.rank, "world_size": description.world_size}
        to_xspace = partial(convert, "process", files, receive, window_ns=window_ns, **place)
        parts: list[Content]
        uncertainty_ns = 0
        if native := files.pop(wire.XSPACE, None):
            outline, parts = await outline_of(native), [native]
            if outline.has_events and not outline.start_ns:
                # TensorFlow 2.16 counts from the first moment of its start, and does not record it.
                window = environment_plane(None, {START: starting_ns, STOP: stop_ns})
                outline = replace(outline, environment_plane=window)
                parts.append(XSpace(planes=[window]).SerializeToString())
                uncertainty_ns = max(0, start_ns - starting_ns)
            filled = {kind for kind, file in files.items() if file.size and outline.start_ns}
            has_work = outline.has_events or bool(filled - {wire.SAMPLES})
            if filled and has_work:
                parts.append(await to_xspace(append_to_ns=outline.start_ns))
        else:
            converted = await to_xspace()
            outline, parts = await outline_of(converted), [converted]
            has_work = any(each.has_events for each in outline.planes if each.name != SAMPLES_PLANE)
        if not has_work:  # Any process gives samples, even a helper that only sleeps.
            header = outline.header
            said = "; ".join([*header.errors, *header.warnings]) or None
            raise failure(Code.PROCESS_RECORDED_NOTHING, Status.EMPTY, profiler_said=said)
        kineto = files.get(wire.KINETO)
        return RecordedTrace(parts, outline, uncertainty_ns=uncertainty_ns, kineto=kineto)


def _lacks_device_warning(options: ProfileOptions, reply: HookReply, outline: Outline) -> bool:
    """Whether a device was to be traced, but the trace has no device events and no warning."""
    is_named = options.device_tracer_level > 0 and options.device_type in _DEVICES
    is_expected = is_named or bool(reply.values.get("uses_device"))
    has_warning = NO_DEVICE_EVENTS in outline.header.warnings
    return is_expected and not (has_device_events(outline) or has_warning)


def _cost_in(reply: HookReply) -> Cost | None:
    if not (cost := reply.values.get("cost")):
        return None
    return Cost(**{field.name: _unsigned(cost[field.name]) for field in Cost.DESCRIPTOR.fields})


def _unsigned(number: int) -> int:
    return min(max(0, int(number)), 2**63 - 1)


def plain_options(options: ProfileOptions) -> dict[str, Any]:
    values = {field.name: getattr(options, field.name) for field in options.DESCRIPTOR.fields}
    device_names = {number: name for name, number in ProfileOptions.DeviceType.items()}
    return values | {
        "device_type": device_names.get(options.device_type, "UNSPECIFIED"),
        "trace_options": options.trace_options.host_traceme_filter_mask,
        "advanced_configuration": {
            key: value
            for key, holder in options.advanced_configuration.items()
            for _, value in holder.ListFields()
        },
    }
