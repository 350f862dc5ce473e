"""Printing what changed between two captures."""

from rich.text import Text

from xbaton._cli.render.figures import print_figures, signed, time
from xbaton._cli.render.terminal import Row, console, print_messages
from xbaton_core.text import printable
from xbaton_xspace._analysis.diff.changes import Diff, OpChange, SourceChange, SpanChange

_MAX_CHANGES = 8


def print_diff(changes: Diff) -> None:
    style = "bold red" if changes.regressed else "bold green"
    console().print(Text(printable(changes.headline), style))
    print_messages(notes=changes.notes)
    sources: list[Row] = [
        (
            each.source,
            time(each.before_ms),
            time(each.after_ms),
            "traffic" if each.is_traffic else _percent(each),
            "" if each.is_traffic else signed(each.own_change_ms),
        )
        for each in changes.sources
    ]
    print_figures(["Source", "Step before>", "After>", "Change>", "Outside collectives>"], sources)
    do_spans_decide = changes.per != "step" or any(each.is_traffic for each in changes.sources)
    spans: list[Row] = [
        (
            each.name,
            each.source,
            time(each.before_ms),
            time(each.after_ms),
            _percent(each),
            time(each.before_p99_ms),
            time(each.after_p99_ms),
        )
        for each in changes.spans
        if each.is_clear or do_spans_decide
    ]
    means = "Mean before>", "After>", "Change>"
    print_figures(["Span~", "Source", *means, "p99 before>", "After>"], spans)
    period = "in all" if changes.per == "trace" else f"in a {changes.per}"
    _print_changes(f"Device, {period}", changes.device)
    _print_changes(f"Op or scope, {period}", changes.ops)
    _print_changes(f"Kernel, {period}", changes.kernels)
    _print_changes(f"Your code, {period}", changes.lines)


def _print_changes(heading: str, changes: list[OpChange]) -> None:
    rows: list[Row] = [
        (
            each.name,
            each.source,
            time(each.before_ms),
            time(each.after_ms),
            signed(each.after_ms - each.before_ms),
        )
        for each in sorted(changes, key=lambda each: -abs(each.after_ms - each.before_ms))
    ]
    print_figures([f"{heading}~", "Most on", "Before>", "After>", "Change>"], rows, _MAX_CHANGES)


def _percent(change: SourceChange | SpanChange) -> str:
    return f"{change.after_ms / change.before_ms - 1:+.1%}" if change.is_clear else "noise"
