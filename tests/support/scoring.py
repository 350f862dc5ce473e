"""Judging a report against what was truly wrong with the job."""

from dataclasses import dataclass

HEALTHY = "none"
MIN_SLOWDOWN = 0.1
GAIN_TOLERANCE = 0.2


@dataclass(frozen=True)
class Truth:
    kind: str
    description: str
    ranks: frozenset = frozenset()
    """Those at fault. A source without a rank goes by its host's name."""
    gain_ms: float | None = None
    may_name_nobody: bool = False
    """Whether the traces cannot tell the faulty rank from others of its group."""


@dataclass(frozen=True)
class Outcome:
    truth: Truth
    headline: str
    kind: str
    """The first finding's, as are `ranks` and `gain_ms`."""
    ranks: frozenset
    gain_ms: float | None
    wrongly_blamed: frozenset
    """The innocent ranks that any finding or straggler names."""

    @property
    def is_right(self):
        truth = self.truth
        names_them = self.ranks == truth.ranks or (truth.may_name_nobody and not self.ranks)
        return self.kind == truth.kind and names_them

    @property
    def gain_error(self):
        """As a share of the true gain. None unless the fault was found, and has a known gain."""
        if not (self.is_right and self.truth.gain_ms):
            return None
        return abs((self.gain_ms or 0) / self.truth.gain_ms - 1)

    @property
    def misses(self):
        truth, misses = self.truth, []
        if not self.is_right:
            misses.append(f"found {self.kind} {_listed(self.ranks)}")
        if self.wrongly_blamed:
            misses.append(f"blamed {_listed(self.wrongly_blamed)}")
        if (self.gain_error or 0) > GAIN_TOLERANCE:
            misses.append(f"gain {self.gain_ms or 0:.1f} ms, truly {truth.gain_ms:.1f}")
        return misses

    def __str__(self):
        truth = self.truth
        what = f"{truth.kind} {_listed(truth.ranks)}, {truth.description}"
        return f"{what}: {'; '.join(self.misses) or 'right'}\n    {self.headline}"


def judge(report, truth):
    rank_of = {s.name: s.host if s.rank is None else s.rank for s in report.sources}
    named = [name for finding in report.findings for name in finding.sources]
    named += [straggler.source for straggler in report.stragglers]
    innocent = frozenset(map(rank_of.__getitem__, named)) - truth.ranks
    if not report.findings:
        return Outcome(truth, report.headline, HEALTHY, frozenset(), None, innocent)
    first = report.findings[0]
    ranks = frozenset(map(rank_of.__getitem__, first.sources))
    gain_ms = first.gain_ms
    if first.kind == "stall":  # One rank's stalls may each have a finding.
        stalls = (f for f in report.findings if (f.kind, f.sources) == ("stall", first.sources))
        gain_ms = sum(each.gain_ms or 0 for each in stalls)
    return Outcome(truth, report.headline, first.kind, ranks, gain_ms, innocent)


def _listed(ranks):
    shown = sorted(ranks)[:8]
    return f"{shown}" + (f" and {len(ranks) - len(shown)} more" if ranks - set(shown) else "")
