"""Printing findings, and where a diagnosed job's processes are."""

import re
import textwrap
from collections.abc import Sequence

from rich.text import Text

from xbaton._cli.render.figures import MAX_ROWS, print_figures, size, time
from xbaton._cli.render.terminal import Row, console
from xbaton_core.text import plural, printable
from xbaton_xspace._analysis.report import Finding, Report

_MAX_GROUPS, _MAX_FRAMES, _MAX_EVIDENCE = 8, 6, 5
_LABEL_WIDTH, _MAX_LINE_WIDTH = 12, 120
_STATE_STYLES = {"running": "green", "hung": "red", "died": "red", "paused": "yellow"}


def print_findings(report: Report, max_findings: int, rest_are_in: str) -> None:
    out = console()
    for number, finding in enumerate(report.findings[:max_findings]):
        out.print("\n" * bool(number), end="")
        label = f"{printable(finding.kind).replace('_', ' ').capitalize()}: "
        heading = Text("\n".join(_wrapped(label + printable(finding.text), indent=0)), "bold")
        heading.stylize("red", 0, len(label))
        out.print(heading)
        places = [str(place) for place in finding.where[:_MAX_FRAMES]]
        is_said = len(places) == 1 and places[0] in finding.text
        _print_part("Where", [] if is_said else places)
        _print_part("Evidence", finding.evidence[:_MAX_EVIDENCE])
        _print_part("Gain", [_gain(finding, report)])
        _print_part("Next", [finding.advice])
    if more := len(report.findings[max_findings:]):
        out.print(f"\nFor {plural(more, 'more finding')}, see {rest_are_in}.")


def _gain(finding: Finding, report: Report) -> str:
    if not finding.gain_ms:
        return ""
    subject, step_ms = "a step", report.step_ms
    for each in report.stragglers:
        if finding.kind == "slow_rank" and each.source in finding.sources[:1]:
            # A replica's own figure is for one request, without the time between requests.
            subject, step_ms = subject if report.collectives else each.source, each.step_ms
    if not step_ms or finding.gain_ms >= step_ms:
        return f"Without it, the job would save {time(finding.gain_ms)}."
    return (
        f"Without it, {subject} would take about {time(step_ms - finding.gain_ms)} instead of "
        f"{time(step_ms)} ({-finding.gain_ms / step_ms:.0%})."
    )


def _print_part(label: str, texts: Sequence[str]) -> None:
    lines = [line for text in texts if text for line in _wrapped(printable(text), _LABEL_WIDTH)]
    for number, line in enumerate(lines):
        margin = f"  {'' if number else label}".ljust(_LABEL_WIDTH)
        console().print(Text.assemble((margin, "dim"), line))


def _wrapped(text: str, indent: int) -> list[str]:
    """Break a sentence into lines for a terminal, but never within a path or a `command`."""
    if not (out := console()).is_terminal:
        return [text]
    joined = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", "\0"), text)
    width = max(1, min(out.width, _MAX_LINE_WIDTH) - indent)
    lines = textwrap.wrap(joined, width, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def print_stacks(report: Report) -> None:
    """Print the groups of stacks, unless the job runs on, when they show only a moment."""
    states = {each.history.state for each in report.sources if each.history}
    if not report.stacks or (states and states <= {"running", "exited", "died"}):
        return
    out = console()
    out.print("\nWhere they are now:")
    for group in report.stacks[:_MAX_GROUPS]:
        out.print(Text(f"  {printable(group.text)}", "dim" if group.is_waiting else ""))
    if more := len(report.stacks[_MAX_GROUPS:]):
        out.print(f"  and {more:,} more groups")


def sources_at_fault(report: Report) -> set[str]:
    named = {name for finding in report.findings for name in finding.sources}
    return named | {each.source for each in report.stragglers}


def print_histories(report: Report) -> None:
    named = sources_at_fault(report)
    sources = [(each, each.history) for each in report.sources if each.history]
    if sources[MAX_ROWS:]:
        worst = {name for finding in report.findings[:1] for name in finding.sources}
        sources.sort(key=lambda pair: (pair[0].name not in worst, pair[0].name not in named))
    rows: list[Row] = [
        (
            Text(printable(source.name), "red" if source.name in named else ""),
            Text(printable(history.state), _STATE_STYLES.get(history.state, "")),
            f"{history.step:,}" if source.step_count else "",
            *(
                time(each or None)
                for each in (source.step_ms, history.loader_ms, history.gc_ms, history.compile_ms)
            ),
            size(history.memory_bytes),
        )
        for source, history in sources
    ]
    times = "Mean step>", "Loading>", "Garbage>", "Compiling>"
    print_figures(["Source", "State", "Step>", *times, "Memory>"], rows)
