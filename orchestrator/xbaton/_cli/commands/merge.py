"""`xbaton merge`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import edit_flags, flags

if TYPE_CHECKING:
    from xbaton_xspace._merge.editing.edits import Edits


@click.command()
@click.argument("paths", nargs=-1, required=True, type=flags.PATH, metavar="PATH...")
@click.option("-o", "--output", required=True, metavar="FILE", help="The merged file, *.xplane.pb.")
@flags.repeatable("--only", "only", "PATTERN", "Merge only such hosts or sources, as in 'w[0-3]'.")
@edit_flags.edits
@flags.verify
@flags.switch("--skip-bad", help="Leave out unreadable files instead of refusing.")
def merge(
    *,
    paths: tuple[Path, ...],
    output: str,
    only: tuple[str, ...],
    edits: "Edits | None",
    verify: bool,
    skip_bad: bool,
) -> None:
    """Merge traces into one timeline.

    Each PATH is a trace in any format that `xbaton convert` reads, a folder of them, or a log
    folder for its newest capture. FILE may also end in .pftrace or .json.gz, as for `convert`.

    Files that xbaton did not capture are aligned by their recorded start times, which are only as
    good as their hosts' clocks. Past a limit of the format or of XProf, further parts are numbered.
    """
    from xbaton._cli.workflows.timelines import write_timeline
    from xbaton_xspace._merge.merge import Settings

    write_timeline(paths, output, only, Settings(verify=verify, skip_bad=skip_bad, edits=edits))
