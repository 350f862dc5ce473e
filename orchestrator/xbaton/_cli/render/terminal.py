"""Tables and coloured messages. Text from traces and hosts is never taken for markup."""

from collections.abc import Iterable

from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from xbaton._cli.exits import discard_output
from xbaton._cli.render.messages import grouped
from xbaton_core.text import printable


class _Console(Console):
    """Falls silent when its pipe or terminal has gone, rather than end a capture."""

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


def plain_table(*headings: str) -> Table:
    """A heading that ends in `>` is set to the right."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        name = heading.removesuffix(">")
        table.add_column(name, justify="left" if name == heading else "right", no_wrap=True)
    return table


def add_row(table: Table, *cells: str | Text) -> None:
    table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in cells))


def print_table(out: Console, table: Table) -> None:
    """Print every cell whole, however narrow the terminal."""
    width = out.width
    out.width = Measurement.get(out, out.options.update_width(10_000), table).maximum
    out.print(table)
    out.width = width


def print_messages(
    out: Console, errors: Iterable[str], warnings: Iterable[str], notes: Iterable[str] = ()
) -> None:
    lines = [Text.assemble(("error: ", "red"), text) for text in grouped(errors)]
    lines += [Text.assemble(("warning: ", "yellow"), text) for text in grouped(warnings)]
    lines += [Text.assemble(("note: ", "dim"), text) for text in grouped(notes)]
    if lines:
        out.print()
    for line in lines:
        out.print(line)
