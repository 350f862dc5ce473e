"""`xbaton check`."""

from pathlib import Path
from typing import Annotated

import typer

from xbaton._cli import flags
from xbaton._cli.exits import refusing, say


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="YAML, JSON, TOML or proto.")],
    as_json: flags.Json = False,
) -> None:
    """Check a session's options, and show what they come to. No host is contacted."""
    import yaml

    from xbaton._options.loading import OptionsError, read_options

    with refusing(OptionsError):
        loaded = read_options(file, {})
    for text in loaded.warnings:
        say("warning", f"{file}: {text}")
    if as_json:
        typer.echo(loaded.options.model_dump_json(indent=2))
    else:
        typer.echo("# The options are valid. With every default filled in:")
        typer.echo(
            yaml.safe_dump(loaded.options.model_dump(mode="json"), sort_keys=False), nl=False
        )
