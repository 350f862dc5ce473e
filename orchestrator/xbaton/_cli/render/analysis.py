"""Printing an analysis: first what is wrong, and then the tables that bear it out."""

from rich.text import Text

from xbaton._cli.render.breakdown import print_breakdown
from xbaton._cli.render.figures import time
from xbaton._cli.render.findings import print_findings, print_histories, print_stacks
from xbaton._cli.render.session import VERDICT_STYLES
from xbaton._cli.render.terminal import console, print_messages
from xbaton_core.text import printable
from xbaton_xspace._analysis.report import Report

_MAX_FINDINGS, _MAX_CLOSING_FINDINGS = 10, 3
_MAX_CAUSES = 5


def print_report(report: Report) -> None:
    _print_answer(report, _MAX_FINDINGS, "--json")
    print_histories(report)
    print_breakdown(report)


def print_verdict(report: Report) -> None:
    """Print the worst findings and the notes, without the tables."""
    _print_answer(report, _MAX_CLOSING_FINDINGS, "`xbaton analyze`")


def _print_answer(report: Report, max_findings: int, rest_are_in: str) -> None:
    out = console()
    if report.findings:
        print_findings(report, max_findings, rest_are_in)
    else:
        out.print(Text(printable(report.headline), VERDICT_STYLES[report.verdict]))
    print_stacks(report)
    # An older release's report gives a straggler's cause only here, and in no finding.
    explained = {name for finding in report.findings for name in finding.sources}
    for each in [it for it in report.stragglers if it.source not in explained][:_MAX_CAUSES]:
        is_in_headline = not report.findings and not report.stragglers[1:]
        opening = "Cause" if is_in_headline else f"{each.source}, by {time(each.excess_ms)}"
        out.print(printable(f"{opening}: {each.cause}."))
    numerics, doubts = report.inf_or_nan or {}, []
    if first := numerics.get("first"):
        doubts = [printable(each) for each in numerics.get("doubts", [])]
        place = f", at {first['source_line']}" if first["source_line"] else ""
        text = printable(f"First Inf or NaN: {first['op_name']} on {first['host']}{place}.")
        out.print(Text(text, "bold red"))
    print_messages(notes=report.notes + doubts)
