"""Driving a daemon from the command line."""

import asyncio
import json
import os
import shlex
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from xbaton._cli.exits import Exit, exit_for, fail, print_result, say
from xbaton._cli.render.live import report_silences, show_progress
from xbaton._cli.render.session import print_session
from xbaton._cli.render.terminal import console
from xbaton._cli.workflows.closing_verdict import VerdictPrinter
from xbaton._client.blocking import Client, Session, SessionPoller, session_pages, session_path
from xbaton._client.http import COORDINATOR_VARIABLE, DEFAULT_URL, CoordinatorError, HttpTransport
from xbaton._model.manifest import Manifest
from xbaton._model.totals import Totals
from xbaton._session.progress import Progress
from xbaton_core.rpc.tokens import API_TOKEN_VARIABLE, read_token
from xbaton_core.tasks import with_helpers
from xbaton_core.text import plural

if TYPE_CHECKING:
    from xbaton_xspace._analysis.report import Report

_TIMEOUT_S = 15
_RETRY_S = 0.5
_BAD_INPUT_STATUSES = (400, 404, 409, 413, 422)
_PROGRESS = TypeAdapter(Progress)


class Remote:
    """A client of one daemon, which prints what it fetches."""

    def __init__(self, url: str | None, token: str | None, ca_file: Path | None) -> None:
        self.client = Client(url, token=token, ca_file=ca_file)
        self.connection = HttpTransport(url, token, ca_file, _TIMEOUT_S)
        self._progress = Progress("queued", [])
        self._heard_s = 0.0

    def session(self, session_id: str) -> Session:
        if session_id != "latest":
            return self.client.session(session_id)
        if not (newest := next(session_pages(self.connection, limit=1, hosts=False))["sessions"]):
            fail("the coordinator has no sessions")
        return self.client.session(newest[0]["id"])

    def list_with_totals(self, filters: dict[str, Any]) -> list[tuple[Manifest, Totals]]:
        """List sessions without their hosts, which are slow to load."""
        try:
            pages = list(session_pages(self.connection, **filters, hosts=False, totals=True))
        except CoordinatorError as error:
            if error.status != 422:  # That is how an older daemon refuses `totals`.
                raise
            manifests = map(Manifest.model_validate, self.client.sessions(**filters))
            return [(each, Totals.of(each)) for each in manifests]
        return [
            (Manifest.model_validate(each), Totals(**page["totals"].get(each["id"], {})))
            for page in pages
            for each in page["sessions"]
        ]

    def request(self, method: str, session: Session, route: str = "", body: object = None) -> None:
        self.connection.call(method, session_path(session.id) + route, body)

    def stop(self, session: Session, *, abandon: bool) -> None:
        """Stop a session, and say how it has ended and what its agents may still hold."""
        self.request("POST", session, f"/stop?abandon={abandon}")
        manifest = Manifest.model_validate(session.wait())
        print_result(f"Session {session.id} is {manifest.state}.")
        if holding := sum(host.holds_more for host in manifest.hosts):
            left = f"{plural(holding, 'agent')} may still hold more"
            cause = "it was abandoned, and " if abandon else ""
            say("note", f"{cause}{left}: {self.command('gather', manifest)}")

    def wait(self, session: Session, out: Path | None) -> Manifest:
        """Show a session's progress until it ends, and save it in `out` if that is given."""
        manifest = Manifest.model_validate(asyncio.run(self._watch(session)))
        if out:
            try:
                session.download(out)
            except (CoordinatorError, OSError) as error:
                cause = f"session {session.id} is on the coordinator, but was not saved: {error}"
                fail(cause, Exit.FAILED)
        return manifest

    def follow(self, session: Session, out: Path | None, *, as_json: bool) -> Exit:
        """Wait for a session, and show its result and verdict."""
        manifest = self.wait(session, out)
        if as_json:
            print_result(manifest.to_json())
        else:
            printer = VerdictPrinter()
            # The summary is left out, since the verdict that follows repeats it.
            self._print(manifest.model_copy(update={"summary": None}), out)
            if manifest.has_data or manifest.summary:
                printer.print_verdict(lambda: self.report(session))
        return exit_for(manifest.state)

    def show(self, session: Session, *, as_json: bool) -> None:
        manifest = Manifest.model_validate(session.manifest())
        if as_json:
            print_result(manifest.to_json())
            return
        self._print(manifest, None)
        if manifest.summary:
            print_result(f"Details:  {self.command('analyze', manifest)}")

    def report(self, session: Session) -> "Report":
        """Wait for the daemon's analysis."""
        from xbaton._traces.report_json import report_from_json

        return report_from_json(json.dumps(session.analysis()), self.connection.url)

    def _print(self, manifest: Manifest, out: Path | None) -> None:
        print_session(manifest, out, self.command("gather", manifest))
        if manifest.has_ended and manifest.files and not out:
            print_result(f"Fetch it: {self.command('download', manifest)}")

    def command(self, name: str, manifest: Manifest) -> str:
        is_implied = self.connection.url == os.environ.get(COORDINATOR_VARIABLE, DEFAULT_URL)
        flag = "" if is_implied else f" --coordinator {shlex.quote(self.connection.url)}"
        return f"xbaton sessions {name} {manifest.id}{flag}"

    async def _watch(self, session: Session) -> dict[str, Any]:
        """Show progress, stop the session on Ctrl-C, and return the final manifest."""
        loop, errors = asyncio.get_running_loop(), console(stderr=True)

        def stop() -> None:
            with suppress(CoordinatorError):  # If the daemon is gone, `_listen` reports that.
                session.stop()

        def interrupt() -> None:
            for number in signal.SIGINT, signal.SIGTERM:
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)
            errors.print(f"Stopping {session.id}. Ctrl-C again to leave it to the coordinator.")
            threading.Thread(target=stop, daemon=True).start()

        for number in signal.SIGINT, signal.SIGTERM:
            loop.add_signal_handler(number, interrupt)
        progress = show_progress(lambda: self._progress, errors)
        self._heard_s = time.monotonic()
        silences = report_silences(lambda: time.monotonic() - self._heard_s, errors)
        return await with_helpers(asyncio.to_thread(self._listen, session), progress, silences)

    def _listen(self, session: Session) -> dict[str, Any]:
        """Return the final manifest, reconnecting if the daemon restarts."""
        waiting = SessionPoller(session, None)
        while True:
            with suppress(CoordinatorError):
                for name, data in self.connection.events(f"{session_path(session.id)}/events"):
                    if name == "end":
                        return dict(data)
                    self._progress = _PROGRESS.validate_python(data)
                    self._heard_s = time.monotonic()
                    waiting = SessionPoller(session, None)
            if manifest := waiting.poll():
                return manifest
            time.sleep(_RETRY_S)


@contextmanager
def talking_to(url: str | None, token_file: Path | None, ca_file: Path | None) -> Iterator[Remote]:
    """Yield a daemon's client, and turn its errors into a message and an exit status."""
    try:
        remote = Remote(url, read_token(token_file, API_TOKEN_VARIABLE), ca_file)
    except ValueError as error:
        fail(error)
    except OSError as error:
        fail(f"{ca_file}: not a usable PEM certificate ({error.strerror})")
    try:
        yield remote
    except CoordinatorError as error:
        fail(error, Exit.BAD_INPUT if error.status in _BAD_INPUT_STATUSES else Exit.FAILED)
    except OSError as error:
        fail(error, Exit.FAILED)
