"""Ending a session early when a process reaches its budget, and telling the user so."""

from collections.abc import Sequence
from dataclasses import dataclass

from xbaton._model.manifest import Policy, SourceRecord
from xbaton._session.timing import MS, Timing
from xbaton_core.budget import DEFAULT_BUDGET_BYTES
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.status import SourceKind


@dataclass(frozen=True, slots=True)
class Overrun:
    source: str
    """The name of the source whose budget ends the window."""
    end_step: int


def budget_bytes(policy: Policy) -> int:
    asked = policy.job_budget_bytes
    return DEFAULT_BUDGET_BYTES if asked is None else min(asked, 2**63)


def early_end_warning(
    overrun: Overrun, records: Sequence[SourceRecord], policy: Policy, timing: Timing
) -> list[Problem]:
    """Return a warning that says how much was recorded, unless the whole window was after all."""
    jobs = [each for each in records if each.kind is SourceKind.PROFILER]
    spans = [(each.start_ns, each.stop_ns) for each in jobs if each.start_ns and each.stop_ns]
    ranges = [range(r.first_step, r.first_step + r.steps) for r in jobs if r.first_step and r.steps]
    length_ns = min((stop_ns - start_ns for start_ns, stop_ns in spans), default=0)
    steps = min(ranges, key=len, default=range(0))
    if not spans or (not policy.steps and length_ns >= timing.window_ms * MS):
        return []
    has_duration = not (policy.steps or timing.is_open_ended)
    warning = problem(
        Code.BUDGET_REACHED,
        source=overrun.source,
        budget_bytes=budget_bytes(policy),
        recorded_ns=length_ns,
        asked_ns=timing.duration_ms * MS if has_duration else None,
        steps=len(steps) if policy.steps else None,
        asked_steps=policy.steps or None,
        step=steps[0] if len(steps) == 1 else None,
        **({"first_step": steps[0], "last_step": steps[-1]} if steps[1:] else {}),
    )
    return [warning]
