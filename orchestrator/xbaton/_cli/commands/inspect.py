from pathlib import Path

import click

from xbaton._cli import flags


@click.command()
@click.argument("path", type=flags.PATH)
@flags.as_json
@flags.verify
def inspect(*, path: Path, as_json: bool, verify: bool) -> None:
    """Summarise a trace or a session.

    PATH is anything that convert reads, a run, or a log folder for its newest session. Where
    TensorFlow's debugger was on, this names the first op that produced Inf or NaN.
    """
    from xbaton._cli.workflows.inspecting import inspect_path

    inspect_path(path, as_json=as_json, verify=verify)
