import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail, print_json, print_result, say
from xbaton._storage.layout import DEFAULT_OUT

if TYPE_CHECKING:
    from xbaton._cli.workflows.remote import Remote

_STATES = ("pending", "running", "complete", "partial", "failed", "cancelled")


def _id_and_remote(command: flags.Command) -> flags.Command:
    return click.argument("session_id", metavar="ID")(flags.remote(command))


@click.group(short_help="List, fetch and manage a daemon's sessions.")
def sessions() -> None:
    """List, fetch and manage the sessions of `xbaton serve`. An ID may be `latest`."""


@sessions.command("list")
@click.option("--state", type=click.Choice(_STATES))
@flags.named("--group")
@flags.named("--schedule")
@flags.named("--trigger")
@flags.labels
@click.option("--pinned/--unpinned", default=None, help="Only those that are, or are not.")
@click.option("--limit", type=click.IntRange(1), default=20, metavar="N")
@flags.as_json
@flags.remote
def list_sessions(*, as_json: bool, remote: "Remote", **filters: Any) -> None:  # noqa: ANN401
    """List the newest sessions."""
    from xbaton._cli.render.listings import print_sessions

    if as_json:
        print_json({"sessions": remote.client.sessions(**filters)})
    else:
        print_sessions(remote.list_with_totals(filters))
    say("warning", "\n".join(remote.connection.call("GET", "/status").get("warnings", ())))


@sessions.command()
@flags.as_json
@_id_and_remote
def show(*, session_id: str, as_json: bool, remote: "Remote") -> None:
    """Show a session's hosts, errors, warnings and verdict."""
    remote.show(remote.session(session_id), as_json=as_json)


@sessions.command(short_help="Say which host held the others up, and why.")
@flags.as_json
@_id_and_remote
def analyze(*, session_id: str, as_json: bool, remote: "Remote") -> None:
    """Show the daemon's analysis of a session, once it is ready.

    With --json it prints a report that `xbaton diff` reads.
    """
    session = remote.session(session_id)
    if as_json:
        print_result(json.dumps(session.analysis(), indent=2))
        return
    from xbaton._cli.render.analysis import print_report

    print_report(remote.report(session))


@sessions.command()
@click.option("--out", metavar="DIR", default=DEFAULT_OUT, help="Where to save.")
@_id_and_remote
def download(*, session_id: str, out: str, remote: "Remote") -> None:
    """Save a session in a folder that XProf opens."""
    from xbaton._cli.render.messages import view_command
    from xbaton._model.destinations import local_path_fault

    if cause := local_path_fault(out):
        fail(f"--out: {cause}")
    root = Path(out).expanduser()
    click.echo(f"Saved:   {(run := remote.session(session_id).download(root).parent)}")
    if any(run.glob("*.xplane.pb")):
        click.echo(f"View it: {view_command(root)}")


@sessions.command()
@flags.switch("--abandon", help="Also stop waiting for hosts that have not delivered.")
@_id_and_remote
def stop(*, session_id: str, abandon: bool, remote: "Remote") -> None:
    """End a recording and keep its data, or cancel a queued session."""
    remote.stop(remote.session(session_id), abandon=abandon)


@sessions.command()
@flags.gather_choices
@flags.as_json
@_id_and_remote
def gather(
    *,
    session_id: str,
    only: tuple[str, ...],
    merge: bool,
    merge_only: tuple[str, ...],
    as_json: bool,
    remote: "Remote",
) -> None:
    """Fetch what a session's agents still hold, and merge it anew."""
    from urllib.parse import urlencode

    query = urlencode({"merge": merge, "merge_only": merge_only, "only": only}, doseq=True)
    session = remote.session(session_id)
    remote.request("POST", session, f"/gather?{query}")
    raise SystemExit(remote.follow(session, None, as_json=as_json))


@sessions.command()
@_id_and_remote
def pin(*, session_id: str, remote: "Remote") -> None:
    """Keep a session from retention and deletion."""
    remote.request("PATCH", session := remote.session(session_id), body={"pinned": True})
    click.echo(f"Session {session.id} is pinned.")


@sessions.command()
@_id_and_remote
def unpin(*, session_id: str, remote: "Remote") -> None:
    """Let a pinned session be removed again."""
    remote.request("PATCH", session := remote.session(session_id), body={"pinned": False})
    click.echo(f"Session {session.id} is no longer pinned.")


@sessions.command()
@_id_and_remote
def delete(*, session_id: str, remote: "Remote") -> None:
    """Delete a session with its files and its analysis."""
    remote.request("DELETE", session := remote.session(session_id))
    click.echo(f"Session {session.id} is deleted.")
