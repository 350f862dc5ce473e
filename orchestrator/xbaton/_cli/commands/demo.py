import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, exit_for, fail

if TYPE_CHECKING:
    from xbaton_xspace._analysis.report import Report


@click.command(short_help="Capture a small job with one slow rank.")
@flags.count(
    "--hosts", type=click.IntRange(1, 16), default=3, help="How many processes the job has."
)
@click.option("--out", metavar="DIR", default="xbaton-demo", help="Where to save.")
@flags.as_json
def demo(*, hosts: int, out: str, as_json: bool) -> None:
    """Start a small job with one slow rank, capture it, clean up, and give the verdict.

    The job uses JAX if that is installed, and else plain Python.
    """
    from importlib.util import find_spec

    from xbaton._cli.workflows.foreground import finish_session, show_session
    from xbaton._demo.cluster import DemoError, running_cluster
    from xbaton._engine.coordinator import pending_manifest
    from xbaton._engine.links.link import ConnectionSettings
    from xbaton._model.destinations import local_path_fault
    from xbaton._model.manifest import Policy
    from xbaton._model.options.loading import read_options

    if cause := local_path_fault(out):
        fail(f"--out: {cause}")
    has_jax = find_spec("jax") and find_spec("jaxlib")
    kind, job_name = ("JAX", "jax_job") if has_jax else ("plain Python", "plain_job")
    slow_rank, root = min(1, hosts - 1), Path(out).expanduser()
    click.echo(
        f"Starting a {kind} job of {hosts} ranks, each with an agent. Rank {slow_rank} is slow.",
        err=True,
    )
    try:
        with running_cluster(hosts, slow_rank, job_name) as addresses:
            given = {"service_addresses": addresses, "duration_ms": 1000, "repository_path": out}
            options = read_options(None, given).options
            policy = Policy(expected_sources=hosts, wait_ms=10_000)  # For the ranks to attach.
            pending = pending_manifest(options, policy, time.time_ns())
            manifest = finish_session(pending, root, ConnectionSettings())
    except DemoError as error:
        fail(error, Exit.FAILED)
    report = show_session(manifest, root, as_json=as_json)
    if manifest.merged and hosts > 1 and not as_json:
        click.echo(f"\n{_hint(report, slow_rank)}", err=True)
    raise SystemExit(exit_for(manifest.state))


def _hint(report: "Report | None", slow_rank: int) -> str:
    named = [each.rank for each in report.stragglers] if report else None
    opening = "That is the rank that the demo slowed. " if named == [slow_rank] else ""
    if report and not opening:
        opening = f"The demo slowed rank {slow_rank} alone; a busy machine can blur that.\n"
    return (
        f'{opening}To see it, open the run that ends in "-merged" in the Trace Viewer:\n'
        f"rank {slow_rank} spends longer in load_batch, and the others wait for it in all-reduce."
    )
