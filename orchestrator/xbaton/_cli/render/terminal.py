"""Printing tables and coloured messages. Text from traces and hosts is never read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from xbaton._cli.exits import discard_output
from xbaton._cli.render.messages import grouped
from xbaton_core.text import printable

Row = Sequence[str | Text]


class _Console(Console):
    """Stops printing when its pipe or terminal closes. Rich would exit, and so end a capture."""

    def on_broken_pipe(self) -> None:
        self.quiet = True
        discard_output(self.file.fileno())

    def _write_buffer(self) -> None:
        try:
            super()._write_buffer()
        except OSError:
            self.on_broken_pipe()


def console(*, stderr: bool = False) -> Console:
    # Lines are not wrapped, so that paths and commands can be copied.
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_table(headings: Iterable[str], rows: Iterable[Row]) -> None:
    """Print every cell whole, however narrow the terminal. `>` after a heading aligns it right."""
    out, table = console(), Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        name = heading.removesuffix(">")
        table.add_column(name, justify="left" if name == heading else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    out.width = Measurement.get(out, out.options.update_width(10_000), table).maximum
    out.print(table)


def truncated(rows: Sequence[Row], max_rows: int) -> list[Row]:
    """Return the first rows, and one that counts the rest."""
    rest = [[f"{len(rows) - max_rows:,} more"]] if len(rows) > max_rows else []
    return [*rows[:max_rows], *rest]


def print_messages(
    errors: Iterable[str] = (), warnings: Iterable[str] = (), notes: Iterable[str] = ()
) -> None:
    lines = [Text.assemble(("error: ", "red"), text) for text in grouped(errors)]
    lines += [Text.assemble(("warning: ", "yellow"), text) for text in grouped(warnings)]
    lines += [Text.assemble(("note: ", "dim"), text) for text in grouped(notes)]
    if lines:
        console().print("", *lines, sep="\n")
