"""Printing what changed between two captures."""

from rich.text import Text

from xbaton._cli.render.figures import print_figures, signed, time
from xbaton._cli.render.terminal import Row, console, print_messages
from xbaton_core.text import plural, printable
from xbaton_xspace._analysis.diff.changes import (
    Diff,
    FindingChange,
    OpChange,
    SourceChange,
    SpanChange,
)

_MAX_CHANGES, _MAX_FINDINGS = 8, 5
# Below this share of a time, an uncertainty in it goes unmentioned.
_NEGLIGIBLE_SHARE = 0.05
_UNSURE = ", unsure"


def print_diff(changes: Diff) -> None:
    is_in_doubt = changes.outcome == "unclear" or changes.warnings
    colour = "red" if changes.regressed else "yellow" if is_in_doubt else "green"
    console().print(Text(printable(changes.headline), f"bold {colour}"))
    if changes.cause:
        console().print(printable(changes.cause))
    notes = [each for each in changes.notes if each not in changes.warnings]
    print_messages(warnings=changes.warnings, notes=notes)
    _print_findings(changes.findings)
    sources: list[Row] = [
        (
            each.source,
            time(each.before_ms),
            time(each.after_ms),
            "traffic" if each.is_traffic else _percent(each),
            "" if each.is_traffic else signed(each.own_change_ms),
        )
        for each in sorted(changes.sources, key=lambda each: -abs(each.own_change_ms))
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


def _print_findings(changes: list[FindingChange]) -> None:
    lines = [
        Text.assemble(_label(each), printable(finding.text))
        for each in changes[:_MAX_FINDINGS]
        if (finding := each.after or each.before)
    ]
    if more := len(changes[_MAX_FINDINGS:]):
        lines.append(Text(f"and {plural(more, 'other finding')}"))
    if lines:
        console().print("", *lines, sep="\n")


def _label(change: FindingChange) -> tuple[str, str]:
    """Return a finding's label, and that label's style."""
    if change.before and change.after:
        return "Still: ", "yellow"
    return ("New: ", "red") if change.after else ("Gone: ", "green")


def _print_changes(heading: str, changes: list[OpChange]) -> None:
    rows: list[Row] = [
        (each.name, each.source, *_times(each))
        for each in sorted(changes, key=lambda each: -abs(each.after_ms - each.before_ms))
    ]
    print_figures([f"{heading}~", "Most on", "Before>", "After>", "Change>"], rows, _MAX_CHANGES)


def _times(change: OpChange) -> tuple[str, str, str]:
    """Return the times before and after, and their difference."""
    old_ms, new_ms, unlisted_ms = change.before_ms, change.after_ms, change.unlisted_ms
    if not change.is_clear or unlisted_ms <= _NEGLIGIBLE_SHARE * abs(new_ms - old_ms):
        return time(old_ms), time(new_ms), signed(new_ms - old_ms) + _UNSURE * (not change.is_clear)
    before, after = (time(ms) if ms else f"< {time(unlisted_ms)}" for ms in (old_ms, new_ms))
    return before, after, f"{signed((new_ms or unlisted_ms) - (old_ms or unlisted_ms))} at least"


def _percent(change: SourceChange | SpanChange) -> str:
    share = change.after_ms / change.before_ms - 1
    if change.is_clear:
        return f"{share:+.1%}"
    return "noise" if abs(share) < _NEGLIGIBLE_SHARE else f"{share:+.1%}{_UNSURE}"
