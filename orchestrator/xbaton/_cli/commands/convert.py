"""`xbaton convert`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import edit_flags, flags

if TYPE_CHECKING:
    from xbaton_xspace._merge.editing.edits import Edits


@click.command()
@click.argument("path", type=flags.PATH)
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="*.xplane.pb, *.pftrace or *.json.gz."
)
@flags.repeatable("--only", "only", "PATTERN", "Take only such hosts or sources, as in 'w[0-3]'.")
@edit_flags.edits
def convert(*, path: Path, output: str, only: tuple[str, ...], edits: "Edits | None") -> None:
    """Convert a trace for XProf, Perfetto or Chrome's viewer.

    PATH is an XSpace, merged or not, a PyTorch or other Chrome trace, a StepStats, a RunMetadata or
    a TensorFlow debugger dump, gzipped or not, or a folder as for `xbaton merge`. Several sources
    give one timeline.

    The ending of FILE chooses the format: .xplane.pb for XProf, .pftrace for Perfetto, and .json.gz
    or .json for Chrome's JSON.
    """
    from xbaton._cli.workflows.timelines import write_timeline
    from xbaton_xspace._merge.merge import Settings

    write_timeline([path], output, only, Settings(edits=edits), is_conversion=True)
