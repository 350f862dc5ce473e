"""A comparison, as `diff --json` prints it. docs/comparing.md describes each field."""

from dataclasses import dataclass
from typing import Literal

from xbaton_xspace._analysis.report import Finding

Period = Literal["step", "call", "trace"]
Outcome = Literal["slower", "faster", "same", "unclear"]


@dataclass(frozen=True, slots=True)
class SourceChange:
    source: str
    before_ms: float
    after_ms: float
    own_change_ms: float
    """The change outside collectives. All ranks' steps grow together, but this shows the cause."""
    is_clear: bool
    """Whether the change is beyond the step-to-step noise."""
    is_traffic: bool
    """Whether it lies mostly between a server's requests, and so says nothing about speed."""
    rank: int | None


@dataclass(frozen=True, slots=True)
class SpanChange:
    """The mean length of one span's calls on one source, and their 99th percentile."""

    name: str
    source: str
    before_ms: float
    after_ms: float
    before_p99_ms: float
    after_p99_ms: float
    is_clear: bool
    """Whether the mean's change is beyond the call-to-call noise."""


@dataclass(frozen=True, slots=True)
class OpChange:
    """A part's time on the source where it changed most, and its mean change over all sources."""

    name: str
    source: str
    before_ms: float
    after_ms: float
    mean_change_ms: float
    unlisted_ms: float
    """The most that it may take on a side that shows 0, if that side lists only larger parts."""
    is_clear: bool
    """False if sampling stacks could give that change by chance."""


@dataclass(frozen=True, slots=True)
class FindingChange:
    """A finding on either side or on both, where it has the same kind and blames the same ranks."""

    before: Finding | None
    after: Finding | None


@dataclass(frozen=True, slots=True)
class SingleSteps:
    """One source's single steps, which show a change beside the noise."""

    source: str
    before_ms: list[float]
    after_ms: list[float]
    is_thinned: bool
    """Whether a side has only the slowest of each few steps."""


@dataclass(frozen=True, slots=True)
class Diff:
    regressed: bool
    headline: str
    before_ms: float
    after_ms: float
    sources: list[SourceChange]
    ops: list[OpChange]
    notes: list[str]
    per: Period
    """What times are for: a step, a call of the largest span, or without either the whole trace."""
    spans: list[SpanChange]
    kernels: list[OpChange]
    lines: list[OpChange]
    device: list[OpChange]
    outcome: Outcome
    cause: str | None
    """Where the time went or was won, as a sentence. None unless it is slower or faster."""
    warnings: list[str]
    """Those of the `notes` that say why the two sides may not be alike enough to compare."""
    findings: list[FindingChange]
    """The new ones, then those that are gone, then those that last."""
    steps: SingleSteps | None
