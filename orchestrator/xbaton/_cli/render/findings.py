"""Printing findings, and where a diagnosed job's processes are."""

from rich.text import Text

from xbaton._cli.render.terminal import Row, console, print_table, truncated
from xbaton_core.text import format_bytes, format_ns, printable
from xbaton_xspace._analysis.report import Report

_MAX_FINDINGS, _MAX_GROUPS, _MAX_FRAMES, _MAX_ROWS = 10, 8, 6, 16
_STATE_STYLES = {"running": "green", "hung": "red", "died": "red", "paused": "yellow"}


def print_findings(report: Report) -> None:
    out = console()
    for number, finding in enumerate(report.findings[:_MAX_FINDINGS]):
        out.print("\n" * bool(number), end="")
        label = finding.kind.replace("_", " ").capitalize()
        out.print(Text.assemble((f"{label}: ", "bold red"), (printable(finding.text), "bold")))
        for place in finding.where[:_MAX_FRAMES] if finding.where[1:] else ():
            out.print(Text(f"  {printable(str(place))}", "dim"))
        out.print(f"  {printable(finding.advice)}")
    if more := len(report.findings[_MAX_FINDINGS:]):
        out.print(f"\n{more:,} more findings are in the JSON.")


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


def print_histories(report: Report) -> None:
    named = {name for finding in report.findings for name in finding.sources}
    sources = [(each, each.history) for each in report.sources if each.history]
    if sources[_MAX_ROWS:]:
        sources.sort(key=lambda pair: pair[0].name not in named)
    rows: list[Row] = [
        (
            Text(printable(source.name), "red" if source.name in named else ""),
            Text(history.state, _STATE_STYLES.get(history.state, "")),
            f"{history.step:,}" if source.step_count else "",
            *map(_time, (source.step_ms, history.loader_ms, history.gc_ms, history.compile_ms)),
            format_bytes(history.memory_bytes) if history.memory_bytes else "",
        )
        for source, history in sources
    ]
    if rows:
        times = "Mean step>", "Loading>", "Garbage>", "Compiling>"
        print_table(["Source", "State", "Step>", *times, "Memory>"], truncated(rows, _MAX_ROWS))
        console().print()


def _time(value_ms: float | None) -> str:
    return format_ns(round(value_ms * 1e6)) if value_ms else ""
