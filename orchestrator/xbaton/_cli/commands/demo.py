import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, exit_for, fail, print_result

if TYPE_CHECKING:
    from xbaton._demo.cluster import Cluster
    from xbaton._model.manifest import Manifest, Policy
    from xbaton_xspace._analysis.report import Report

_HANG_PAGE = "hang.html"
_SINCE_MS = 600_000
_HANG_UP = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
"""Empty under nohup."""


@click.command(short_help="Find a slow rank, and then a hung one, in a small job.")
@flags.count(
    "--hosts", type=click.IntRange(1, 16), default=3, help="How many processes the job has."
)
@click.option("--out", metavar="DIR", default="xbaton-demo", help="Where to save.")
@flags.as_json
def demo(*, hosts: int, out: str, as_json: bool) -> None:
    """Start a small job with one slow rank, capture it, and give the verdict. Then have a rank
    hang, diagnose that, and clean up.

    The job uses JAX if that is installed, and else plain Python. With --json there is only the
    capture, whose manifest is printed.
    """
    from importlib.util import find_spec

    from xbaton._cli.workflows.foreground import show_session
    from xbaton._demo.cluster import DemoError, running_cluster
    from xbaton._model.destinations import local_path_fault
    from xbaton._model.manifest import Policy, State

    if cause := local_path_fault(out):
        fail(f"--out: {cause}")
    has_jax = find_spec("jax") and find_spec("jaxlib")
    kind, job_name = ("JAX", "jax_job") if has_jax else ("plain Python", "plain_job")
    slow_rank, root = min(1, hosts - 1), Path(out).expanduser()
    click.echo(
        f"Starting a {kind} job of {hosts} ranks, each with an agent. Rank {slow_rank} is slow.",
        err=True,
    )
    hung_rank = (slow_rank + 1) % hosts
    try:
        with running_cluster(hosts, slow_rank, job_name) as cluster:
            policy = Policy(expected_sources=hosts, wait_ms=10_000)  # For the ranks to attach.
            manifest = _run_session(cluster, policy, out)
            if shows_hang := manifest.state is State.COMPLETE and not as_json:
                cluster.hang(hung_rank)  # Its step becomes overdue while the capture is analysed.
            report = show_session(manifest, root, as_json=as_json)
            if manifest.merged and hosts > 1 and not as_json:
                click.echo(f"\n{_hint(report, slow_rank)}", err=True)
            if shows_hang and report:  # Ctrl-C leaves no report.
                _show_hang(cluster, hung_rank, root / _HANG_PAGE)
    except DemoError as error:
        fail(error, Exit.FAILED)
    raise SystemExit(exit_for(manifest.state))


def _run_session(cluster: "Cluster", policy: "Policy", out: str) -> "Manifest":
    from xbaton._cli.workflows.foreground import finish_session
    from xbaton._engine.coordinator import pending_manifest
    from xbaton._engine.links.link import ConnectionSettings
    from xbaton._model.options.loading import read_options

    given = {"service_addresses": cluster.addresses, "duration_ms": 1000, "repository_path": out}
    pending = pending_manifest(read_options(None, given).options, policy, time.time_ns())
    try:
        return finish_session(pending, Path(out).expanduser(), ConnectionSettings())
    finally:
        _interrupt_on_signals()


def _interrupt_on_signals() -> None:
    """Have signals unwind the stack, which kills the cluster. Sessions and verdicts undo this."""
    for number in signal.SIGINT, signal.SIGTERM, *_HANG_UP:
        signal.signal(number, signal.default_int_handler)


def _show_hang(cluster: "Cluster", hung_rank: int, page: Path) -> None:
    """Diagnose the hang. As with the verdict, no failure here changes the exit status."""
    from xbaton._cli.render.analysis import print_verdict
    from xbaton._cli.render.terminal import console, print_messages
    from xbaton._demo.cluster import DemoError
    from xbaton._traces.report_json import report_to_json
    from xbaton._web.pages import session_file
    from xbaton_core.files import write_whole
    from xbaton_core.status import SetupError

    try:
        _interrupt_on_signals()
        click.echo(f"\nNow rank {hung_rank} hangs. Running `xbaton diagnose`.", err=True)
        manifest, report = _diagnose(cluster)
        console().print()
        print_verdict(report)
        for source in manifest.stored_sources:
            source.file = None  # It is removed with the cluster, so the page must not offer it.
        html = session_file(report_to_json(report), manifest).html
        write_whole(page, html.encode(), durable=False)
        print_result(f"Page: {page}")
    except KeyboardInterrupt:
        print_messages(notes=["the diagnosis was interrupted"])
    except (DemoError, SetupError, OSError) as error:
        print_messages(notes=[f"the diagnosis was not finished: {error}"])


def _diagnose(cluster: "Cluster") -> "tuple[Manifest, Report]":
    """Store nothing under --out, where `analyze` and XProf must find the capture as the newest."""
    import asyncio

    from xbaton._demo.overdue import wait_until_overdue
    from xbaton._model.manifest import Policy
    from xbaton._storage.folder import SessionFolder
    from xbaton._traces.sessions import analyse_session

    # gRPC may report the end of the cancelled streams late, and complains if their loop is closed.
    with asyncio.Runner() as runner:
        runner.run(wait_until_overdue(cluster.addresses))
        manifest = _run_session(cluster, Policy(since_ms=_SINCE_MS), str(cluster.folder))
    return manifest, analyse_session(manifest, SessionFolder(cluster.folder, manifest.id).path)


def _hint(report: "Report | None", slow_rank: int) -> str:
    named = [each.rank for each in report.stragglers] if report else None
    opening = "That is the rank that the demo slowed. " if named == [slow_rank] else ""
    if report and not opening:
        opening = f"The demo slowed rank {slow_rank} alone; a busy machine can blur that.\n"
    return (
        f'{opening}To see it, open the run that ends in "-merged" in the Trace Viewer:\n'
        f"rank {slow_rank} spends longer in load_batch, and the others wait for it in all-reduce."
    )
