"""Live progress: a table on a terminal, and a line for each change anywhere else."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from itertools import count

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from xbaton._cli.render.messages import grouped
from xbaton._cli.render.session import status_text
from xbaton._session.progress import Activity, HostProgress, Progress
from xbaton_core.status import Status
from xbaton_core.text import format_bytes, plural, printable

_REFRESH_S = 0.1
_REPEAT_S = 5.0
# A daemon repeats its progress every 5 s, even if nothing has changed.
_MAX_SILENCE_S = 7.0
_MAX_ROWS = 16
# Hosts can fail one by one. Past this many lines the tally must do, until the result lists them.
_MAX_CAUSE_LINES = 8


async def show_progress(get_progress: Callable[[], Progress], console: Console) -> None:
    """Show progress until cancelled."""
    await (_draw if console.is_terminal else _log)(get_progress, console)


async def report_silences(get_silence_s: Callable[[], float], console: Console) -> None:
    """Until cancelled, say when a daemon's progress stops coming, and when it comes again."""
    was_silent = False
    while True:
        is_silent = get_silence_s() > _MAX_SILENCE_S
        if is_silent and not was_silent:
            console.print("The coordinator does not answer. Trying again.", style="yellow")
        elif was_silent and not is_silent:
            console.print("The coordinator answers again.")
        was_silent = is_silent
        await asyncio.sleep(_REFRESH_S)


async def _draw(get_progress: Callable[[], Progress], console: Console) -> None:
    news = _News(console)
    # Draw from the event loop: Rich's own thread would hold the GIL and delay the clock probes.
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            live.update(_table(progress := get_progress()), refresh=True)
            news.print(progress)
            await asyncio.sleep(_REFRESH_S)


def _table(progress: Progress) -> RenderableType:
    hosts = progress.hosts
    # The names of one job differ only at their end, so a long one wraps rather than being cut.
    table = Table.grid(Column(overflow="fold"), padding=(0, 2))
    # If not all hosts fit, show those that failed, and then those that are furthest behind.
    shown = hosts if len(hosts) <= _MAX_ROWS else sorted(hosts, key=_urgency)[:_MAX_ROWS]
    for host in shown:
        bar = ProgressBar(host.total, host.done, width=24) if host.total else Text()
        activity = status_text(host.status) if host.status else Text(host.activity)
        table.add_row(Text(host.name), activity, bar, Text(_detail(host), "dim"))
    return Group(Text(_headline(progress), "bold"), table)


async def _log(get_progress: Callable[[], Progress], console: Console) -> None:
    """Print a line when a state changes, and every few seconds while only its details do."""
    printed: dict[str, tuple[str, str, float]] = {}
    news = _News(console)
    for round_number in count():
        began_s, progress = time.monotonic(), get_progress()
        pause_s = max(_REFRESH_S, min(1, 10 * (time.monotonic() - began_s)))
        news.print(progress)
        hosts, lines = progress.hosts, {}
        if progress.waiting:
            lines = {"": (f"{progress.stage} behind {progress.behind}", _headline(progress))}
        elif len(hosts) <= _MAX_ROWS and progress.stage == "capturing":
            lines = {host.address: _line(host) for host in hosts}
        elif len(hosts) <= _MAX_ROWS or round_number % 10 == 0:  # A large tally changes nonstop.
            lines = {"": (_headline(progress),) * 2}
        for key, (state, line) in lines.items():
            last_state, last_line, printed_at_s = printed.get(key, ("", "", 0.0))
            is_due = line != last_line and time.monotonic() - printed_at_s > _REPEAT_S
            if state != last_state or is_due:
                printed[key] = (state, line, time.monotonic())
                console.print(line)
        await asyncio.sleep(pause_s)


class _News:
    """Prints each cause, note and finding once, as soon as it is known."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._told: set[str] = set()
        self._cause_lines_left = _MAX_CAUSE_LINES

    def print(self, progress: Progress) -> None:
        # Once every host has ended, the result follows and gives the causes.
        if progress.stage == "capturing" and not all(host.status for host in progress.hosts):
            troubled = [host for host in progress.hosts if host.cause]
            self._print_causes("Waiting for", [host for host in troubled if host.is_awaited])
            self._print_causes("Error:", [host for host in troubled if not host.is_awaited])
        self._print("Note:", self._untold(progress.notes))
        self._print("Found:", self._untold(progress.findings))

    def _print_causes(self, label: str, hosts: list[HostProgress]) -> None:
        lines = grouped(self._untold([f"{host.name}: {host.cause}" for host in hosts]))
        lines = lines[: self._cause_lines_left]
        self._cause_lines_left -= len(lines)
        self._print(label, lines)

    def _untold(self, texts: list[str]) -> list[str]:
        untold = [text for text in texts if text not in self._told]
        self._told.update(untold)
        return untold

    def _print(self, label: str, lines: list[str]) -> None:
        for line in lines:
            self._console.print(Text.assemble((label, "bold"), " ", printable(line)))


def _line(host: HostProgress) -> tuple[str, str]:
    """Return the host's state, without and with its details."""
    state = f"{host.address}: {host.status or host.activity}"
    return state, f"{state}, {detail}" if (detail := _detail(host)) else state


def _headline(progress: Progress) -> str:
    if progress.waiting:
        return f"Not started: {printable(progress.waiting)}"
    if progress.stage != "capturing" or not progress.hosts:
        return progress.stage.capitalize()
    hosts = progress.hosts
    counts = Counter(host.status or host.activity for host in hosts)
    tally = ", ".join(f"{number:,} {what}" for what, number in counts.items())
    doing = "Gathering from" if progress.is_gathering else "Capturing"
    return f"{doing} {plural(len(hosts), 'host')}: {tally}"


def _detail(host: HostProgress) -> str:
    match host.activity:
        case Activity.RECORDING if host.total:
            return f"{host.done / 1e9:.1f} of {host.total / 1e9:g} s"
        case Activity.RECORDING:
            return f"{host.done / 1e9:.1f} s; Ctrl-C to stop"
        case Activity.EXPORTING:
            return f"{host.done / 1e9:.1f} s so far"
        case Activity.FETCHING:
            return f"{format_bytes(host.done)} of {format_bytes(host.total or 0)}"
    return ""


def _urgency(host: HostProgress) -> tuple[bool, int]:
    return host.status in (None, Status.OK), list(Activity).index(host.activity)
