from functools import partial
from pathlib import Path

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail
from xbaton._storage.layout import DEFAULT_OUT


@click.command(
    short_help="Run a job, and say what slows it down. Nothing to set up.",
    context_settings={"allow_interspersed_args": False},
)
@flags.positive_time("--duration", "duration_ms", help="Record the steps of about this long.")
@flags.count(
    "--steps",
    type=click.IntRange(1, 2**32 - 1),
    help="Record N steps.  [default: those of 2s, and from 8 to 2,000]",
)
@flags.count(
    "--first-step",
    type=click.IntRange(2, 2**53),
    help="The first step to record.  [default: the one after the first ten]",
)
@flags.job_budget
@flags.folder("--out", default=DEFAULT_OUT, help="Where to save the page and the traces.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def profile(
    *,
    duration_ms: int | None,
    steps: int | None,
    first_step: int | None,
    job_budget_bytes: int | None,
    out: Path,
    command: tuple[str, ...],
) -> None:
    """Run a command, capture it once it has warmed up, and say what slows it down. A hang or a
    death on the way is diagnosed.

    The job runs to its end. Its output, signals and exit status are its own, and xbaton prints only
    to standard error.
    """
    import socket
    import tempfile

    from xbaton._cli.profiling.job import original_environment, require_program
    from xbaton._cli.profiling.supervisor import exit_as, supervise
    from xbaton_agent._attach.launch import hooked_environment
    from xbaton_agent._hook.wire import HISTORY_VARIABLE, HOLD_VARIABLE, STEPS_BEFORE_PROFILE

    def watch(agent_socket: Path, line: socket.socket) -> None:
        from xbaton._cli.profiling import captures, watcher

        wishes = captures.Wishes(steps or 0, duration_ms or 0, first_step or 0, job_budget_bytes)
        watcher.watch(line, agent_socket, wishes, out)

    if steps and duration_ms:
        fail("--steps and --duration contradict each other; keep one")
    require_program(command[0])
    out = out.expanduser()
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        fail(f"--out: {out} cannot be written ({error.strerror})")
    with tempfile.TemporaryDirectory(prefix="xbaton-", ignore_cleanup_errors=True) as private:
        agent_socket = Path(private, "agent.sock")
        environment = hooked_environment(original_environment(), agent_socket)
        environment[HOLD_VARIABLE] = str(first_step or f"+{STEPS_BEFORE_PROFILE}")
        environment.pop(HISTORY_VARIABLE, None)
        status = supervise(command, environment, partial(watch, agent_socket))
    exit_as(status)
