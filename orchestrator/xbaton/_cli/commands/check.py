from pathlib import Path

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail


@click.command(short_help="Check options or a configuration, without contacting a host.")
@click.argument("file", type=flags.PATH)
@flags.as_json
def check(*, file: Path, as_json: bool) -> None:
    """Check a session's options or a daemon's configuration, and show what it comes to.

    FILE is YAML, JSON or TOML; options may also be a text or binary proto. No host is contacted.
    """
    from xbaton._cli.workflows.checking import check_config, check_options, is_config

    if file.name.endswith((".xplane.pb", ".xplane.pb.gz")):
        fail(f"{file}: that is a trace; check it with `xbaton inspect --verify`")
    (check_config if is_config(file) else check_options)(file, as_json=as_json)
