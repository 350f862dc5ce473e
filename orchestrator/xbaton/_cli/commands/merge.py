"""`xbaton merge` and `xbaton convert`."""
# ruff: noqa: ANN401  `settings` are the flags that are named after the fields of Settings.

from pathlib import Path
from typing import Any

import click

from xbaton._cli import edit_flags, flags


@click.command()
@click.argument("paths", nargs=-1, required=True, type=flags.PATH, metavar="PATH...")
@click.option("-o", "--output", required=True, metavar="FILE", help="The merged file, *.xplane.pb.")
@flags.repeatable("--only", "only", "PATTERN", "Merge only such hosts or sources, as in 'w[0-3]'.")
@edit_flags.edits
@flags.verify
@flags.switch("--skip-bad", help="Leave out unreadable files instead of refusing.")
def merge(*, paths: tuple[Path, ...], output: str, only: tuple[str, ...], **settings: Any) -> None:
    """Merge traces into one timeline.

    Each PATH is a trace in any format that `xbaton convert` reads, a folder of them, or a log
    folder for its newest capture. FILE may also end in .pftrace or .json.gz, as for `convert`.

    Files that xbaton did not capture are aligned by their recorded start times, which are only as
    good as their hosts' clocks. Past a limit of the format or of XProf, further parts are numbered.
    """
    from xbaton._cli.workflows.timelines import write_timeline
    from xbaton_xspace._merge.merge import MergeSettings

    write_timeline(paths, output, only, MergeSettings(**settings))


@click.command()
@click.argument("path", type=flags.PATH)
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="*.xplane.pb, *.pftrace or *.json.gz."
)
@flags.repeatable("--only", "only", "PATTERN", "Take only such hosts or sources, as in 'w[0-3]'.")
@edit_flags.edits
def convert(*, path: Path, output: str, only: tuple[str, ...], **settings: Any) -> None:
    """Convert a trace for XProf, Perfetto or Chrome's viewer.

    PATH is an XSpace, merged or not, a PyTorch or other Chrome trace, a StepStats, a RunMetadata or
    a TensorFlow debugger dump, gzipped or not, or a folder as for `xbaton merge`. Several sources
    give one timeline.

    The ending of FILE chooses the format: .xplane.pb for XProf, .pftrace for Perfetto, and .json.gz
    or .json for Chrome's JSON.
    """
    from xbaton._cli.workflows.timelines import write_timeline
    from xbaton_xspace._merge.merge import MergeSettings

    write_timeline([path], output, only, MergeSettings(**settings), is_conversion=True)
