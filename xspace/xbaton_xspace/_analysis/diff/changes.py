"""The result of a comparison, as `diff --json` prints it. docs/analysis.md describes each field."""

from dataclasses import dataclass
from typing import Literal

Period = Literal["step", "call", "trace"]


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
