"""Printing an analysis or a diff."""

from collections.abc import Iterable, Sequence
from functools import partial

from rich.text import Text

from xbaton._cli.render.findings import print_findings, print_histories, print_stacks
from xbaton._cli.render.session import VERDICT_STYLES
from xbaton._cli.render.terminal import Row, console, print_messages, print_table, truncated
from xbaton_core.text import printable
from xbaton_xspace._analysis.compare.causes import brief, in_ms
from xbaton_xspace._analysis.diff import Diff
from xbaton_xspace._analysis.report import Report

_MAX_ROWS = 16
_MAX_CAUSES = 5
_brief = partial(brief, longest=60)


def print_verdict(report: Report) -> None:
    """Print the headline, the causes and the notes, without the tables."""
    out = console()
    if report.findings:
        print_findings(report)
    else:
        out.print(Text(printable(report.headline), VERDICT_STYLES[report.verdict]))
    print_stacks(report)
    for each in report.stragglers[:_MAX_CAUSES]:
        opening = f"{each.source}, by {in_ms(each.excess_ms)}" if report.stragglers[1:] else "Cause"
        out.print(f"{opening}: {each.cause}.")
    numerics, doubts = report.inf_or_nan or {}, []
    if first := numerics.get("first"):
        doubts = [printable(each) for each in numerics.get("doubts", [])]
        place = f", at {first['source_line']}" if first["source_line"] else ""
        text = printable(f"First Inf or NaN: {first['op_name']} on {first['host']}{place}.")
        out.print(Text(text, "bold red"))
    print_messages(notes=report.notes + doubts)


def print_report(report: Report) -> None:
    print_histories(report)
    named = {each.source for each in report.stragglers}
    sources = [each for each in report.sources if each.step_count and not each.history]
    if sources[_MAX_ROWS:]:
        sources.sort(key=lambda each: -(each.excess_ms or 0))
    rows: list[Row] = [
        (
            Text(each.name, "red" if each.name in named else ""),
            f"{each.step_count:,}",
            *map(_time, (each.step_ms, each.compute_ms, each.wait_ms, each.rest_ms)),
            _signed(each.excess_ms),
        )
        for each in sources
    ]
    columns = "Source", "Steps>", "Step>", "Compute>", "Waiting>", "Rest>", "Against peers>"
    _print_rows(columns, rows)
    arrivals = [
        (
            _brief(f"{each.name} ({each.group})" if each.group else each.name),
            _time(each.ms),
            each.last or "too close to tell",
            f"{each.last_times:,} of {each.matched:,}",
            _time(each.late_ms) if each.last else "",
        )
        for each in report.collectives
    ]
    _print_rows(["Collective", "Mean>", "Last to arrive", "Times>", "By>"], arrivals)
    if report.stragglers:
        costs = [
            (_brief(each.name), _time(each.own), _time(each.peers), _signed(each.own - each.peers))
            for each in report.stragglers[0].costs
        ]
        _print_rows(["Time in a step", "Straggler>", "Peers>", "Difference>"], costs)
    print_verdict(report)


def print_diff(changes: Diff) -> None:
    sources = [
        (
            each.source,
            _time(each.before_ms),
            _time(each.after_ms),
            f"{each.after_ms / each.before_ms - 1:+.1%}" if each.is_clear else "noise",
            _signed(each.own_change_ms),
        )
        for each in changes.sources
    ]
    columns = "Source", "Step before>", "After>", "Change>", "Outside collectives>"
    _print_rows(columns, sources)
    ops = [
        (
            _brief(each.name),
            each.source,
            _time(each.before_ms),
            _time(each.after_ms),
            _signed(each.after_ms - each.before_ms),
        )
        for each in changes.ops
    ]
    _print_rows(["Time in a step", "Most on", "Before>", "After>", "Change>"], ops)
    console().print(Text(changes.headline, "bold red" if changes.regressed else "bold green"))
    print_messages(notes=changes.notes)


def _print_rows(headings: Iterable[str], rows: Sequence[Row]) -> None:
    if rows:
        print_table(headings, truncated(rows, _MAX_ROWS))
        console().print()


def _time(value_ms: float | None) -> str:
    return "" if value_ms is None else in_ms(value_ms) if value_ms else "0"


def _signed(value_ms: float | None) -> str:
    if not value_ms:
        return _time(value_ms)
    return f"{'+' if value_ms > 0 else '-'}{in_ms(abs(value_ms))}"
