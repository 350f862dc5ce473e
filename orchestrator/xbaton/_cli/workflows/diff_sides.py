"""Reading the sides of `xbaton diff`, each from this machine or from a daemon."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xbaton._cli.exits import fail, say
from xbaton._client.http import COORDINATOR_VARIABLE, CoordinatorError
from xbaton._model.manifest import Manifest
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._analysis.report import Report

_SESSION_ID = re.compile(r"latest|[0-9]{8}-[0-9]{6}-[0-9a-z]+")


@dataclass(frozen=True, slots=True)
class Side:
    title: str
    report: Report
    manifest: Manifest | None


def read_sides(
    words: Sequence[str], url: str | None, token_file: Path | None, ca_file: Path | None
) -> list[Side]:
    """Any failure exits with 2, since 1 would say that the job became slower."""
    ids = [word for word in words if _names_a_session(word, url)]
    # The daemon comes first, as it answers or refuses far sooner than traces are analysed.
    fetched = {word: _fetch(word, url, token_file, ca_file) for word in ids}
    return [fetched.get(word) or Side(word, *analyse_paths([Path(word)])) for word in words]


def _names_a_session(word: str, url: str | None) -> bool:
    """A word that is both a path and an id is the path, unless --coordinator is given."""
    is_id, is_path = bool(_SESSION_ID.fullmatch(word)), os.path.lexists(word)
    has_daemon = url or os.environ.get(COORDINATOR_VARIABLE)
    if is_id and is_path and url:
        fail(
            f"{word} is both a path here and a session's id; write ./{word} for the path, or run "
            "this from another folder for the daemon's session"
        )
    if is_id and is_path and has_daemon:
        say("note", f"{word} is read as the path ./{word}, and not as the daemon's session")
    if has_daemon and not (is_id or is_path or "/" in word):
        fail(f"{word} is neither a path here, nor a whole session id like 20260131-120000-abcde")
    return is_id and not is_path


def _fetch(word: str, url: str | None, token_file: Path | None, ca_file: Path | None) -> Side:
    from xbaton._cli.workflows.remote import talking_to

    with talking_to(url, token_file, ca_file) as remote:
        try:
            session = remote.session(word)
            manifest = Manifest.model_validate(session.manifest())
            if not manifest.has_ended:
                fail(f"session {session.id} has not ended; wait for it, or stop it")
            return Side(session.id, remote.report(session), manifest)
        except CoordinatorError as error:
            fail(f"{word}{'' if error.status else ' is no path here'}: {error}")
