"""Ending a session early when a process reaches its budget, and telling the user so."""

from collections.abc import Sequence
from dataclasses import dataclass

from xbaton._model.manifest import Policy, SourceRecord
from xbaton._session.timing import MS, Timing
from xbaton_core.budget import DEFAULT_BUDGET_BYTES
from xbaton_core.status import SourceKind
from xbaton_core.text import format_bytes, format_ns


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
) -> list[str]:
    """The true window, unless the forecast was wrong and the window was recorded whole."""
    jobs = [each for each in records if each.kind is SourceKind.PROFILER]
    spans = [(each.start_ns, each.stop_ns) for each in jobs if each.start_ns and each.stop_ns]
    counted = [
        range(r.first_step, r.first_step + r.steps) for r in jobs if r.first_step and r.steps
    ]
    length_ns = min((stop_ns - start_ns for start_ns, stop_ns in spans), default=0)
    steps = min(counted, key=len, default=range(0))
    if not spans or (not policy.steps and length_ns >= timing.window_ms * MS):
        return []
    window = format_ns(length_ns)
    if policy.steps:
        window = f"{len(steps):,} of the {policy.steps:,} steps, in {window}"
    elif not timing.is_open_ended:
        window += f" of the {format_ns(timing.duration_ms * MS)}"
    if steps:
        window += f" (steps {steps[0]} to {steps[-1]})" if steps[1:] else f" (step {steps[0]})"
    text = (
        f"recording ended early, after {window}, as {overrun.source} reached its --job-budget of "
        f"{format_bytes(budget_bytes(policy))}; a larger one records more and stalls the job for "
        "longer, and 0 lifts it"
    )
    return [text]
