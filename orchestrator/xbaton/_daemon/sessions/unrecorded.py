"""Noticing that a daemon's traces lie beside a database that has no record of any session.

The database was then lost, or is the wrong one. A daemon that went on would show an empty history
as if nothing had happened, and its first new session would make the old database hard to put back.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._storage.folder import read_manifest
from xbaton._storage.layout import DATABASE, manifests_at
from xbaton_core.logs import log
from xbaton_core.status import SetupError
from xbaton_core.tasks import in_thread

_POLL_S = 1


async def check_for_unrecorded_traces(context: Context) -> None:
    """Refuse new sessions if there are such traces. Raise DatabaseError."""
    context.not_ready = await _cause(context)
    if context.not_ready:
        log.error("The daemon is not ready.", cause=context.not_ready)


async def follow_unrecorded_traces(context: Context) -> None:
    """Accept sessions again once the traces are gone or the configuration allows them."""
    while context.not_ready:
        await asyncio.sleep(_POLL_S)
        with suppress(DatabaseError, OSError):
            context.not_ready = await _cause(context)
        if not context.not_ready:
            log.info("The daemon is ready.")


async def _cause(context: Context) -> str | None:
    settings, database = context.settings, context.database
    root = settings.data_dir
    if settings.config.allow_unrecorded_traces or await database.run(store.has_sessions):
        return None
    # After a move from SQLite to PostgreSQL, the earlier records are in the file that is left.
    if database.is_shared and await in_thread((root / DATABASE).exists):
        return None
    if not (session_id := await in_thread(_first_session_of_a_daemon, root)):
        return None
    return (
        f"the database has no sessions, but {root} holds traces that a daemon stored, such as "
        f"{session_id}; stop the daemon and put its database back, or go on without their records: "
        "say `allow_unrecorded_traces: true`, or move them away"
    )


def _first_session_of_a_daemon(root: Path) -> str | None:
    """Ignore sessions without a requester: `xbaton capture` wrote those, without a database."""
    for path in manifests_at(root):
        with suppress(SetupError):
            if (manifest := read_manifest(path)).requested_by:
                return manifest.id
    return None
