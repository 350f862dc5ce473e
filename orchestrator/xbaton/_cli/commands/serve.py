from pathlib import Path

import click

from xbaton._cli import flags


@click.command(short_help="Run the coordinator as a daemon, with an API and schedules.")
@flags.file("--config", "path", required=True, help="YAML, JSON or TOML.")
def serve(*, path: Path) -> None:
    """Run the coordinator as a daemon, with an HTTP API, schedules and a history.

    A change to the file, or SIGHUP, reloads it. SIGTERM lets running sessions finish.
    """
    from xbaton._daemon import server
    from xbaton._library.running import allow_many_connections
    from xbaton_core.logs import configure_logging

    configure_logging()
    allow_many_connections()
    server.serve(path, lambda url: click.echo(f"xbaton is listening on {url}"))
