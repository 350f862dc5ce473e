"""The `xbaton` command.

Commands import what they need when they run, so that `--help` is quick and the agent stays small.
"""

import os
from typing import Annotated

import typer

from xbaton._cli import agent, capture, check, demo, inspect, merge

app = typer.Typer(
    help="Profile every host of a distributed ML job at one instant, onto one true timeline.",
    epilog="Exit status: 0 complete, 1 failed, 2 bad usage or input, 3 partial.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for command in (
    demo.demo,
    agent.agent,
    capture.capture,
    capture.gather,
    merge.merge,
    inspect.inspect,
    check.check,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"xbaton {version('xbaton')}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # gRPC's own log lines repeat, less clearly, what we report.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    app(prog_name="xbaton")
