"""Tables and coloured messages. Text from traces and hosts is never taken for markup."""

from collections.abc import Iterable

from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from xbaton._cli.messages import grouped


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit here, in the middle of a capture."""
        self.quiet = True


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


def print_table(out: Console, table: Table) -> None:
    """Print every cell whole, however narrow the terminal."""
    width = out.width
    out.width = Measurement.get(out, out.options.update_width(10_000), table).maximum
    out.print(table)
    out.width = width


def print_messages(out: Console, errors: Iterable[str], warnings: Iterable[str]) -> None:
    lines = [Text.assemble(("error: ", "red"), text) for text in grouped(errors)]
    lines += [Text.assemble(("warning: ", "yellow"), text) for text in grouped(warnings)]
    if lines:
        out.print()
    for line in lines:
        out.print(line)
