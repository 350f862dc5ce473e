"""The table of `xbaton top`. It is laid out as plain lines, since it may have thousands."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.live import Live
from rich.text import Text

from xbaton._cli.exits import print_result
from xbaton._cli.render.messages import grouped
from xbaton._cli.render.terminal import console
from xbaton._model.ranks import STEPPING_STATES, STUCK_STATES, RankStatus, RankTable
from xbaton_core.text import format_bytes, format_ns, plural, printable

_HEADINGS = ("Source", "State", "Step", "Step time", "Memory", "GPU", "GPU memory", "")
_RIGHT_ALIGNED = range(2, 7)
_MAX_LIVE_MESSAGES = 4


def print_ranks(table: RankTable) -> None:
    print_result("\n".join(line.plain for line in rank_lines(table)))


@contextmanager
def live_ranks() -> Iterator[Callable[[RankTable], None]]:
    """Yield a function that redraws the table, cut to the terminal's present size."""
    out = console()

    def show(table: RankTable) -> None:
        lines = rank_lines(table, out.height - 1)
        for line in lines:
            line.truncate(out.width, overflow="ellipsis")
        live.update(Text("\n").join(lines), refresh=True)

    with Live(console=out, auto_refresh=False) as live:
        yield show


def rank_lines(table: RankTable, height: int | None = None) -> list[Text]:
    """A headline, the hosts that give no reports, and as many ranks as fit in `height` lines."""
    messages = [
        f"{host.name or host.address}: not watched: {host.error}" for host in table.unwatched
    ]
    messages = [*map(printable, [*table.warnings, *(grouped(messages) if height else messages)])]
    if height and (hidden := len(messages[_MAX_LIVE_MESSAGES:])):
        messages[_MAX_LIVE_MESSAGES:] = [f"and {hidden:,} more"]
    lines = [Text(_headline(table), "bold"), *(Text(text, "yellow") for text in messages)]
    room = len(table.ranks) if height is None else max(2, height - len(lines) - 1)
    shown = table.ranks if len(table.ranks) <= room else table.ranks[: room - 1]
    if shown:
        heading, *rows = _aligned([_HEADINGS, *map(_cells, shown)])
        lines += [Text(heading, "bold"), *map(Text, rows, map(_style, shown))]
    if rest := len(table.ranks) - len(shown):
        lines.append(Text(f"and {rest:,} more", "dim"))
    return lines


def _headline(table: RankTable) -> str:
    tally = ", ".join(f"{n:,} {state}" for state, n in Counter(map(_state, table.ranks)).items())
    parts = [f"{plural(len(table.ranks), 'process')}: {tally}"] if tally else []
    if table.unwatched:
        parts.append(f"{plural(len(table.unwatched), 'host')} not watched")
    return printable("; ".join(parts)) or "No process is attached; start the job with `xbaton run`"


def _state(rank: RankStatus) -> str:
    return "waiting" if rank.state == "overdue" and rank.is_waiting else rank.state


def _cells(rank: RankStatus) -> list[str]:
    is_held = rank.state in STEPPING_STATES and rank.state != "running"
    held = f"for {format_ns(round(rank.step_age_ms * 1e6))}" if is_held else ""
    has_steps = rank.step or rank.step_ms
    cells = [
        rank.source,
        _state(rank),
        f"{rank.step:,}" if has_steps else "",
        format_ns(round(rank.step_ms * 1e6)) if rank.step_ms else "",
        format_bytes(rank.memory_bytes) if rank.memory_bytes else "",
        "" if rank.gpu_percent is None else f"{rank.gpu_percent}%",
        "" if rank.gpu_memory_bytes is None else format_bytes(rank.gpu_memory_bytes),
        "; ".join(filter(None, [rank.lag, held, rank.detail])),
    ]
    return [cell if cell.isprintable() else printable(cell) for cell in cells]


def _style(rank: RankStatus) -> str:
    if _state(rank) in STUCK_STATES or rank.state == "died":
        return "red"
    return "yellow" if rank.lag or rank.state == "overdue" else ""


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Pad the cells, and leave out each column that has nothing under its heading."""
    columns = enumerate(zip(*rows, strict=True))
    widths = {index: max(map(len, cells)) for index, cells in columns if any(cells[1:])}
    for row in rows:
        cells = (
            row[index].rjust(width) if index in _RIGHT_ALIGNED else row[index].ljust(width)
            for index, width in widths.items()
        )
        yield "  ".join(cells).rstrip()
