"""`xbaton check`."""

from pathlib import Path

import click

from xbaton._cli import flags
from xbaton._cli.exits import refusing, say


@click.command(short_help="Check a session's options, without contacting a host.")
@click.argument("file", type=flags.PATH)
@flags.as_json
def check(*, file: Path, as_json: bool) -> None:
    """Check a session's options, and show what they come to.

    FILE is YAML, JSON, TOML, a text proto or a binary proto. No host is contacted.
    """
    import yaml

    from xbaton._options.loading import OptionsError, read_options

    with refusing(OptionsError):
        loaded = read_options(file, {})
    for text in loaded.warnings:
        say("warning", f"{file}: {text}")
    if as_json:
        click.echo(loaded.options.model_dump_json(indent=2))
    else:
        click.echo("# The options are valid. With every default filled in:")
        click.echo(
            yaml.safe_dump(loaded.options.model_dump(mode="json"), sort_keys=False), nl=False
        )
