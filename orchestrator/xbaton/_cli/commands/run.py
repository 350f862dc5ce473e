"""`xbaton run` and `xbaton hook`."""

import shlex
from contextlib import suppress
from pathlib import Path

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, fail, say


@click.command(
    short_help="Run a job so that it can be captured, with no change to its code.",
    context_settings={"allow_interspersed_args": False},
)
@flags.socket
@flags.switch("--quiet", help="Do not say whether an agent is there.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def run(*, socket: Path | None, quiet: bool, command: tuple[str, ...]) -> None:
    """Run a command so that this host's agent can capture each of its Python processes.

    xbaton is replaced by the command, so signals and the exit status are the command's own. With no
    agent the job runs as usual, and attaches when one starts.
    """
    from xbaton._cli.profiling.job import become, original_environment, require_program
    from xbaton_agent._attach.launch import hooked_environment, is_listening
    from xbaton_agent._hook.wire import SOCKET_VARIABLE, default_socket

    require_program(command[0])
    environment = hooked_environment(original_environment(), socket)
    if not quiet:
        path = environment.get(SOCKET_VARIABLE) or default_socket()
        absent = f"no agent at {path}; the job runs as usual, and attaches when one starts"
        with suppress(OSError):
            say("xbaton", f"the agent at {path} watches this job" if is_listening(path) else absent)
    become(command, environment)


@click.command(short_help="Copy the hook to a folder, for jobs that have no xbaton.")
@click.argument("folder", type=flags.PATH, metavar="DIR")
def hook(*, folder: Path) -> None:
    """Copy the hook to DIR, such as a volume that a pod's containers share.

    A job is then capturable with DIR first on its PYTHONPATH, or when started by DIR/run.
    """
    from xbaton_agent._attach.launch import copy_hook

    folder = folder.absolute()
    try:
        has_clash = (folder / "sitecustomize.py").exists() or (folder / "run").exists()
        if has_clash and not (folder / "lib/xbaton_agent").is_dir():
            fail(f"{folder} has a sitecustomize.py or a run of its own; name a new folder")
        copy_hook(folder)
    except OSError as error:
        fail(f"cannot write to {error.filename or folder} ({error.strerror})", Exit.FAILED)
    click.echo(f"Start the job with: {shlex.quote(str(folder / 'run'))} COMMAND...")
    click.echo(f"or put {folder} first on its PYTHONPATH.")
