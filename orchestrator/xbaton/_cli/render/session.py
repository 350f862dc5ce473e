"""Printing a session's result."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from xbaton._cli.render.messages import view_command
from xbaton._cli.render.terminal import Row, console, print_messages, print_table
from xbaton._model.manifest import HostRecord, Manifest, SourceRecord, State
from xbaton._session.clocks import format_offset
from xbaton._storage.layout import RUNS
from xbaton_core.problems import Code
from xbaton_core.status import Status
from xbaton_core.text import format_bytes, format_ns, plural, printable

_STYLES = {
    Status.OK: "green",
    Status.EMPTY: "yellow",
    Status.BUSY: "yellow",
    State.COMPLETE: "green",
    State.PARTIAL: "yellow",
    State.CANCELLED: "yellow",
}
VERDICT_STYLES = {"straggler": "bold red", "healthy": "bold green", "unknown": "bold yellow"}
_MAX_HEALTHY_ROWS = 32


def status_text(status: Status | State | None) -> Text:
    return Text(status, _STYLES.get(status, "red")) if status else Text("unfinished", "yellow")


def gather_command(manifest: Manifest, root: Path) -> str:
    return f"xbaton gather {shlex.quote(f'{manifest.location or root}/{RUNS / manifest.id}')}"


def print_session(manifest: Manifest, root: Path | None, gather: str) -> None:
    """Print the hosts, messages and outcome.

    `root` is the log folder, if the files are local. `gather` is the command that gathers again.
    """
    out = console()
    headings = "Host", "Address", "Source", "Status", "Size>", "Planes>", "Clock offset>"
    print_table(headings, _rows(manifest.hosts))
    print_messages(*problems_of(manifest), manifest.notes)
    state = _state_text(manifest)
    out.print(Text.assemble(f"\nSession {manifest.id} is ", state, _facts(manifest)))
    if cost := worst_cost(manifest):
        out.print(Text(printable(cost)))
    _print_left(manifest, gather)
    if summary := manifest.summary:
        is_in_doubt = summary.verdict == "healthy" and manifest.state is not State.COMPLETE
        style = VERDICT_STYLES["unknown" if is_in_doubt else summary.verdict]
        out.print(Text(printable(summary.headline), style))
    if manifest.expired:
        out.print("Retention has removed its traces.")
    if manifest.location:
        out.print(f"Stored in: {manifest.location}/{RUNS / manifest.id}")
    if root is None:
        return
    if manifest.state is State.RUNNING:
        out.print(f"If its coordinator is gone, close it and save what is left: {gather}")
    for path in manifest.merged:
        out.print(f"Timeline: {root / path}")
    if manifest.stored_sources:
        out.print(Text.assemble("View it:  ", (view_command(root), "bold")))


def print_diagnosis_session(manifest: Manifest, root: Path | None, gather: str) -> None:
    """Print what went wrong with gathering a diagnosis, and where it is stored."""
    print_messages(*problems_of(manifest))
    where = manifest.location or root
    stored = f" It is in {where}/{RUNS / manifest.id}" if where and manifest.files else ""
    state = _state_text(manifest)
    console().print(Text.assemble(f"\nSession {manifest.id} is ", state, f".{stored}"))
    _print_left(manifest, gather)


def _print_left(manifest: Manifest, gather: str) -> None:
    """Print what the findings do not cover, and what is left to gather."""
    lines, lacking = [], [each for each in manifest.hosts if each.status not in (None, Status.OK)]
    if lacking and manifest.has_data:
        count = f"{len(lacking):,} of {plural(len(manifest.hosts), 'host')}"
        lines.append(Text(f"The findings lack data from {count}, and may miss a fault.", "yellow"))
    can_gather = manifest.has_ended and not manifest.expired
    if (left := [each for each in manifest.sources if each.left_on_agent]) and not manifest.expired:
        size = format_bytes(sum(each.size_bytes for each in left))
        text = f"Agents keep {plural(len(left), 'more source')} ({size}) for a while: {gather}"
        lines.append(Text(text))
    elif (holding := sum(host.holds_more for host in lacking)) and can_gather:
        lines.append(Text(f"{plural(holding, 'agent')} may still hold more: {gather}"))
    for line in lines:
        console().print(line)


def _state_text(manifest: Manifest) -> Text:
    state = status_text(manifest.state)
    return state + " (abandoned)" if _has(manifest, Code.SESSION_ABANDONED) else state


def _has(record: Manifest | HostRecord, code: Code) -> bool:
    return any(each.problem.has_code(code) for each in record.problems)


def problems_of(manifest: Manifest) -> tuple[list[str], list[str]]:
    """Return the errors and the warnings, each host's under its name."""
    errors = [f"{host.name}: {text}" for host in manifest.hosts for text in host.errors]
    warnings = [f"{host.name}: {text}" for host in manifest.hosts for text in host.warnings]
    return errors + manifest.errors, warnings + manifest.warnings


def _rows(hosts: list[HostRecord]) -> Iterator[Row]:
    """Yield a row for each source. Past a limit, healthy hosts are only counted."""
    healthy = [host for host in hosts if host.status is Status.OK]
    healthy.sort(key=lambda host: not any(source.file for source in host.sources))
    hidden = {host.address for host in healthy[_MAX_HEALTHY_ROWS:]}
    for host in hosts:
        if host.address in hidden:
            continue
        clock = ""
        if host.clock_offset_ns is not None and host.clock_bound_ns is not None:
            clock = format_offset(host.clock_offset_ns, host.clock_bound_ns)
        name, address = host.name if host.name != host.address else "", host.address
        for source in host.sources or [SourceRecord(name="", status=host.status)]:
            size = format_bytes(source.size_bytes) if source.has_trace else ""
            planes = str(source.planes) if source.has_trace else ""
            status = Text("on agent", "dim") if source.left_on_agent else status_text(source.status)
            if source.status is Status.LOST and _has(host, Code.ABANDONED):
                status = Text("abandoned", "yellow")
            yield name, address, source.name, status, size, planes, clock
            name = address = clock = ""
    if hidden:
        yield f"{len(hidden):,} more", "", "", status_text(Status.OK)


def worst_cost(manifest: Manifest) -> str | None:
    """Describe what the capture cost the job. Ranks wait for each other, so take the worst."""
    costs = [source.cost for source in manifest.recorded_sources if source.cost]
    if not costs:
        return None
    text = (
        f"Cost to the job: a stall of {format_ns(max(cost.stall_ns for cost in costs))} and "
        f"{format_bytes(max(cost.peak_bytes for cost in costs))} of memory, "
        f"of which {format_bytes(max(cost.kept_bytes for cost in costs))} stayed."
    )
    pairs = ((cost.step_before_ns, cost.step_after_ns) for cost in costs)
    steps = [(before, after) for before, after in pairs if before and after]
    if steps:
        before_ns, after_ns = max(steps, key=lambda pair: pair[1] / pair[0])
        text += f" A step took {format_ns(before_ns)} before, and {format_ns(after_ns)} after."
    return text


def recorded_length(manifest: Manifest) -> str:
    length = format_ns(manifest.recorded_ns)
    counts = [source.steps for source in manifest.recorded_sources if source.steps]
    if not ((first := manifest.first_step) and counts):
        return length
    last = first + max(counts) - 1
    return f"step {first} in {length}" if last == first else f"steps {first} to {last} in {length}"


def _facts(manifest: Manifest) -> str:
    stored = manifest.recorded_sources
    if not stored:
        return "."
    healthy = sum(host.status is Status.OK for host in manifest.hosts)
    return (
        f": {healthy:,} of {plural(len(manifest.hosts), 'host')} ok, "
        f"{plural(len(stored), 'source')}, {recorded_length(manifest)}, "
        f"{format_bytes(sum(source.size_bytes for source in stored))}."
    )
