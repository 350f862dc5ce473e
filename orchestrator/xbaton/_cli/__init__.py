"""The `xbaton` command.

Commands import what they need when they run, so that `--help` is quick and the agent stays small.
For the same reason this is Click and not Typer, which loads pydantic to parse any flag.
"""

import atexit
import gc
import os

import click

from xbaton._cli.commands import (
    agent,
    analyze,
    capture,
    check,
    demo,
    diagnose,
    diff,
    doctor,
    gather,
    hosts,
    inject,
    inspect,
    jobs,
    merge,
    profile,
    run,
    schedules,
    serve,
    sessions,
    slurm,
    top,
)
from xbaton._cli.exits import fail

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        """Run a command, and report a SetupError from it as bad input."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            from xbaton_core.status import SetupError

            if isinstance(error, SetupError):
                fail(error)
            raise


@click.group(
    cls=_Commands,
    commands=[
        agent.agent,
        analyze.analyze,
        capture.capture,
        gather.gather,
        check.check,
        merge.convert,
        demo.demo,
        diagnose.diagnose,
        diff.diff,
        doctor.doctor,
        hosts.hosts,
        inject.inject,
        inspect.inspect,
        jobs.jobs,
        merge.merge,
        profile.profile,
        run.hook,
        run.run,
        schedules.schedules,
        serve.serve,
        sessions.sessions,
        slurm.slurm,
        slurm.token,
        top.top,
    ],
    epilog="Exit status: 0 complete, 1 failed, 2 bad usage or input, 3 partial.",
    context_settings=_SETTINGS,
)
@click.version_option(package_name="xbaton", message="%(prog)s %(version)s")
def xbaton() -> None:
    """Say which rank of a distributed ML job hangs or lags, and profile all hosts at once."""


def main() -> None:
    # gRPC's own log lines repeat, less clearly, what we report.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Imports create many long-lived objects. By default the garbage collector scans them again
    # and again, and once more at exit, which is a sixth of the CPU time of a short command.
    gc.set_threshold(5000)
    atexit.register(gc.freeze)
    xbaton(prog_name="xbaton")
