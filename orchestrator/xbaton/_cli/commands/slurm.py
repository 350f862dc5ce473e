"""`xbaton slurm` and `xbaton token`."""

from pathlib import Path

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail, say


@click.command(
    short_help="Run a Slurm job's command, with an agent on each of the job's nodes.",
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "--port",
    metavar="PORT",
    envvar="XBATON_PORT",
    help="Where the agents listen.  [default: $XBATON_PORT, or one that follows from the job's id]",
)
@click.option(
    "--token-file",
    type=click.Path(path_type=Path, readable=False),  # An unreadable one must not stop the job.
    metavar="FILE",
    help="The agents' token.  [default: $XBATON_TOKEN, or ~/.xbaton-token]",
)
@click.option("--agent-flags", metavar="TEXT", default="", help="More flags for `xbaton agent`.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def slurm(
    *, port: str | None, token_file: Path | None, agent_flags: str, command: tuple[str, ...]
) -> None:
    """Start an agent on each node of this Slurm job, and run a command so that they can capture it.

    \b
    In a batch script or an allocation:
      xbaton slurm -- srun python train.py

    xbaton is replaced by the command, so signals and the exit status are the command's own. If the
    agents cannot start, the command runs all the same. They end with the job.
    """
    from xbaton._cli.profiling.job import become, original_environment, require_program
    from xbaton._cli.workflows.slurm_agents import start_agents
    from xbaton_agent._attach.launch import hooked_environment

    require_program(command[0])
    environment = original_environment()
    try:
        socket = start_agents(environment, port, token_file, agent_flags)
        environment = hooked_environment(environment, socket)
    except Exception as error:  # noqa: BLE001  Nothing may keep the job from running.
        say("xbaton", f"the job runs without agents: {error}")
    become(command, environment)


@click.command(short_help="Print the token of one user's or one namespace's agents.")
@flags.file("--key-file", required=True, help="The daemon's agents.tenant_key_file.")
@click.argument("tenant", metavar="user/NAME|namespace/NAME")
def token(*, key_file: Path, tenant: str) -> None:
    """Print the token that a daemon sends to the agents of a Slurm user or a Kubernetes namespace.

    It opens only those agents, so it is safe to give to their owner.
    """
    from xbaton_core.rpc.tenants import tenant_token
    from xbaton_core.rpc.tokens import read_token

    kind, _, name = tenant.partition("/")
    if kind not in ("user", "namespace") or not name:
        fail(f"{tenant!r} is not a tenant; write user/NAME or namespace/NAME")
    key = read_token(key_file)
    assert key
    click.echo(tenant_token(key, tenant))
