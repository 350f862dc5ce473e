"""Saying what limits a comparison: sides that are not alike, and the limits of either report."""

from collections.abc import Iterator, Sequence

from xbaton_xspace._analysis.diff.pairs import Pair
from xbaton_xspace._analysis.report import Report, SourceReport

# Two runs of one job have at least this share of their ops and scopes in common.
_MIN_SHARED = 0.25
_OTHER_WORK = "the two have few ops and scopes in common, so they may be different jobs"
_ONE_DIAGNOSIS = (
    "one side is a diagnosis and the other a capture, so the profiler's cost counts as a change"
)


def stoppages_of(before: Report, after: Report) -> list[str]:
    """Return the sides' hangs and deaths. The steps before one say little about the job."""
    return [
        f"{side}: {text}"
        for side, report in (("before", before), ("after", after))
        for text in _texts(report, "hang", "died")[:1]
    ]


def mismatches_of(pairs: Sequence[Pair]) -> Iterator[str]:
    """Yield the signs that the sides differ in more than their speed."""
    if any(pair.is_mixed for pair in pairs):
        yield _ONE_DIAGNOSIS
    named = [pair.sources for pair in pairs if all(map(_work_by_name, pair.sources))]
    if 2 * sum(_do_other_work(*each) for each in named) > len(named):
        yield _OTHER_WORK


def caveats_of(before: Report, after: Report) -> list[str]:
    """Return the limits of either report, such as a missing rank, which hold for the diff too."""
    old, new = map(_limits, (before, after))
    only_before = [f"before: {text}" for text in old if text not in new]
    return only_before + [text if text in old else f"after: {text}" for text in new]


def _limits(report: Report) -> list[str]:
    """Return the notes, and whatever else makes the report's means a poor measure."""
    is_in_doubt = report.verdict == "unknown" and len(report.sources) > 1 and not report.findings
    return report.notes + [report.headline] * is_in_doubt + _texts(report, "stall")[:1]


def _texts(report: Report, *kinds: str) -> list[str]:
    return [each.text for each in report.findings if each.kind in kinds]


def _work_by_name(source: SourceReport) -> dict[str, float]:
    return {each.name: each.ms for each in source.costs if each.kind != "gap" and each.ms > 0}


def _do_other_work(before: SourceReport, after: SourceReport) -> bool:
    """Whether they share little by time, and also by count, which one new slow op cannot sway."""
    old, new = _work_by_name(before), _work_by_name(after)
    shared = old.keys() & new.keys()
    by_time = min(sum(side[name] for name in shared) / sum(side.values()) for side in (old, new))
    return max(by_time, len(shared) / len(old | new)) < _MIN_SHARED
