"""Live progress: a table on a terminal, and a line for each change anywhere else."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from itertools import count

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from xbaton._cli.render.session import status_text
from xbaton._session.progress import Activity, HostProgress, Progress
from xbaton_core.status import Status
from xbaton_core.text import format_bytes, plural, printable

_REFRESH_S = 0.1
_REPEAT_S = 5.0
_MAX_ROWS = 16


async def show_progress(get_progress: Callable[[], Progress], console: Console) -> None:
    """Show progress until cancelled."""
    await (_draw if console.is_terminal else _log)(get_progress, console)


async def _draw(get_progress: Callable[[], Progress], console: Console) -> None:
    told: set[str] = set()
    # Draw from the event loop: Rich's own thread would hold the GIL and delay the clock probes.
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            live.update(_table(progress := get_progress()), refresh=True)
            _print_news(progress, console, told)
            await asyncio.sleep(_REFRESH_S)


def _table(progress: Progress) -> RenderableType:
    hosts = progress.hosts
    table = Table.grid(padding=(0, 2))
    # If not all hosts fit, show those that failed, and then those that are furthest behind.
    shown = hosts if len(hosts) <= _MAX_ROWS else sorted(hosts, key=_urgency)[:_MAX_ROWS]
    for host in shown:
        bar = ProgressBar(host.total, host.done, width=24) if host.total else Text()
        activity = status_text(host.status) if host.status else Text(host.activity)
        table.add_row(Text(host.name), activity, bar, Text(_detail(host), "dim"))
    return Group(Text(_headline(progress), "bold"), table)


async def _log(get_progress: Callable[[], Progress], console: Console) -> None:
    """Print a line when a state changes, and every few seconds while only its details do."""
    printed: dict[str, tuple[str, float]] = {}
    told: set[str] = set()
    for round_number in count():
        began_s, progress = time.monotonic(), get_progress()
        pause_s = max(_REFRESH_S, min(1, 10 * (time.monotonic() - began_s)))
        _print_news(progress, console, told)
        hosts, lines = progress.hosts, {}
        if len(hosts) <= _MAX_ROWS and progress.stage == "capturing":
            lines = {host.address: _line(host) for host in hosts}
        elif len(hosts) <= _MAX_ROWS or round_number % 10 == 0:  # A large tally changes nonstop.
            lines = {"": (_headline(progress),) * 2}
        for key, (state, line) in lines.items():
            last_state, printed_at_s = printed.get(key, ("", 0.0))
            is_due = state != line and time.monotonic() - printed_at_s > _REPEAT_S
            if state != last_state or is_due:
                printed[key] = (state, time.monotonic())
                console.print(line)
        await asyncio.sleep(pause_s)


def _print_news(progress: Progress, console: Console, told: set[str]) -> None:
    """Print the notes and the findings that are not in `told`, and add them to it."""
    for label, texts in ("Note", progress.notes), ("Found", progress.findings):
        for text in texts:
            if text not in told:
                told.add(text)
                console.print(Text.assemble((f"{label}: ", "bold"), printable(text)))


def _line(host: HostProgress) -> tuple[str, str]:
    """Return the host's state, without and with its details."""
    state = f"{host.address}: {host.status or host.activity}"
    return state, f"{state}, {detail}" if (detail := _detail(host)) else state


def _headline(progress: Progress) -> str:
    if progress.stage != "capturing":
        return progress.stage.capitalize()
    hosts = progress.hosts
    counts = Counter(host.status or host.activity for host in hosts)
    tally = ", ".join(f"{number:,} {what}" for what, number in counts.items())
    return f"Capturing {plural(len(hosts), 'host')}: {tally}"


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
