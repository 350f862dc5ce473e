"""Reducing a report to the summary that its manifest, listings and the webhook carry."""

from xbaton._model.manifest import FindingSummary, PlaceSummary, Summary
from xbaton_xspace._analysis.report import Finding, Report

_MAX_FINDINGS, _MAX_SOURCES, _MAX_PLACES = 5, 32, 3
_MAX_NAME_LENGTH, _MAX_TEXT_LENGTH = 200, 1000


def summary_of(report: Report) -> Summary:
    worst = next(iter(report.stragglers), None)
    findings = tuple(map(_bounded, report.findings[:_MAX_FINDINGS]))
    return Summary(
        verdict=report.verdict,
        headline=report.headline,
        step_ms=report.step_ms,
        straggler=worst.source if worst else None,
        excess_ms=worst.excess_ms if worst else None,
        kind=findings[0].kind if findings else None,
        sources=findings[0].sources if findings else (),
        findings=findings,
    )


def _bounded(finding: Finding) -> FindingSummary:
    where = (
        PlaceSummary(
            function=_cut(each.function, _MAX_NAME_LENGTH),
            file=each.file[-_MAX_NAME_LENGTH:],
            line=each.line,
        )
        for each in finding.where[:_MAX_PLACES]
    )
    return FindingSummary(
        kind=finding.kind,
        sources=tuple(finding.sources[:_MAX_SOURCES]),
        cost_ms=finding.cost_ms,
        gain_ms=finding.gain_ms,
        where=tuple(where),
        text=_cut(finding.text, _MAX_TEXT_LENGTH),
        advice=_cut(finding.advice, _MAX_TEXT_LENGTH),
    )


def _cut(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."
