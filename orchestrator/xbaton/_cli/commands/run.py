"""`xbaton run` and `xbaton hook`."""

import os
import shlex
import signal
from pathlib import Path

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, fail

_CANNOT_RUN, _NOT_FOUND = 126, 127  # A shell's exit statuses.


@click.command(
    short_help="Run a job so that it can be captured, with no change to its code.",
    context_settings={"allow_interspersed_args": False},
)
@flags.socket
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def run(*, socket: Path | None, command: tuple[str, ...]) -> None:
    """Run a command so that this host's agent can capture each of its Python processes.

    xbaton is replaced by the command, so signals and the exit status are the command's own. With no
    agent the job runs as usual, and attaches when one starts.
    """
    from xbaton_agent._attach.launch import hooked_environment

    # Python ignores these for itself, and the command would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, hooked_environment(_original_environment(), socket))
    except (OSError, ValueError) as error:
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        fail(f"cannot run {command[0]!r}: {getattr(error, 'strerror', None) or error}", status)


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


def _original_environment() -> dict[str, str]:
    """Return the environment that we were given, without Python's locale or our gRPC setting."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}
