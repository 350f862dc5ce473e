"""Printing a report's figures: times, and short tables that fit the terminal."""

from collections.abc import Sequence

from rich.text import Text

from xbaton._cli.render.terminal import Row, console, print_table, truncated
from xbaton_core.text import format_bytes, format_ns, printable
from xbaton_xspace._analysis.report import Place

MAX_ROWS = 16
_WIDTH_IN_A_FILE = 100
_MIN_NAME_WIDTH = 20
_COLUMN_GAP = 2


def print_figures(headings: Sequence[str], rows: Sequence[Row], max_rows: int = MAX_ROWS) -> None:
    """Print a blank line and a table, without its empty columns. Print nothing without rows.

    `>` after a heading aligns it right. `~` marks names that may be cut to fit the terminal.
    """
    if not rows:
        return
    shown = [
        [Text(printable(cell)) if isinstance(cell, str) else cell.copy() for cell in row]
        for row in rows[:max_rows]
    ]
    kept = [index for index in range(len(headings)) if any(row[index] for row in shown)]
    shown = [[row[index] for index in kept] for row in shown]
    headings = [printable(headings[index]) for index in kept]
    widths = _fitted_widths(headings, shown)
    for row in shown:
        for cell, width in zip(row, widths, strict=True):
            cell.truncate(width, overflow="ellipsis")
    console().print()
    titles = [heading.removesuffix("~") for heading in headings]
    print_table(titles, truncated([*shown, *rows[max_rows:]], max_rows))


def _fitted_widths(headings: list[str], rows: list[list[Text]]) -> list[int]:
    """Return each column's width, after narrowing the widest columns of names."""
    out = console()
    room = (out.width if out.is_terminal else _WIDTH_IN_A_FILE) - _COLUMN_GAP * len(headings[1:])
    titles = [len(heading.rstrip(">~")) for heading in headings]
    widths = [max(title, *(row[at].cell_len for row in rows)) for at, title in enumerate(titles)]
    floors = {
        index: max(_MIN_NAME_WIDTH, titles[index])
        for index, heading in enumerate(headings)
        if heading.endswith("~")
    }
    while sum(widths) > room and (wide := [at for at in floors if widths[at] > floors[at]]):
        widths[max(wide, key=widths.__getitem__)] -= 1
    return widths


def time(value_ms: float | None) -> str:
    if value_ms is None:
        return ""
    return format_ns(round(value_ms * 1e6)) if abs(value_ms) > 0.0005 else "0"


def signed(value_ms: float | None) -> str:
    if (text := time(value_ms and abs(value_ms))) in ("", "0"):
        return text
    return f"{'+' if (value_ms or 0) > 0 else '-'}{text}"


def size(value_bytes: int | None) -> str:
    return format_bytes(value_bytes) if value_bytes else ""


def short_place(place: Place) -> str:
    """Leave out the file's folder, so that the line number survives in a narrow column."""
    return f"{place.function}, {place.file.rpartition('/')[2]}:{place.line}"
