"""Removing old traces, and later their reports."""

from collections import Counter
from collections.abc import Iterator, Sequence

from xbaton._daemon.config.schema import Retention
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.db.database import DatabaseError, DiskFullError
from xbaton._daemon.sessions.service import Sessions
from xbaton._session.timing import MS
from xbaton._storage.bucket import StorageError
from xbaton_core.logs import log

_SWEEP_EVERY_S = 60
_RETRY_S = 5


def expired(
    holdings: Sequence[store.RemovableSession], rules: Retention, now_ns: int
) -> Iterator[tuple[str, str]]:
    """Yield the id of each session to remove, and the rule. `holdings` has the newest first."""
    total_bytes = 0
    # Sessions without files are counted apart, or an outage would push out the traces before it.
    counts: Counter[bool] = Counter()
    for holding in holdings:
        has_files = holding.size_bytes > 0
        counts[has_files] += 1
        total_bytes += holding.size_bytes
        if rules.max_age and now_ns - holding.closed_ns > rules.max_age * MS:
            yield holding.id, "max_age"
        elif rules.max_count and counts[has_files] > rules.max_count:
            yield holding.id, "max_count"
        # The latest traces stay whatever their size, or nobody could ever fetch them.
        elif rules.max_bytes and total_bytes > rules.max_bytes and has_files and counts[True] > 1:
            yield holding.id, "max_bytes"


async def enforce_retention(context: Context, sessions: Sessions) -> None:
    while True:
        rules, is_done = context.settings.config.retention, True
        try:
            if context.share.leads and not context.settings.file.suspends_retention:
                is_done = await _sweep(context, sessions, rules)
                await _trim_reports(context, rules)
        except DatabaseError as error:
            log.error("Retention cannot go through the sessions.", cause=str(error))
        pause_s = _SWEEP_EVERY_S if is_done else _RETRY_S
        await sessions.queue.session_closed.sleep(min(pause_s, (rules.max_age or 10**9) / 4000))


async def _sweep(context: Context, sessions: Sessions, rules: Retention) -> bool:
    """Remove expired sessions. Return False if the disk was too full to record a removal."""
    if not (rules.max_age or rules.max_count or rules.max_bytes):
        return True
    holdings = context.damage.intact(await context.database.run(store.removable_sessions))
    # A damaged session stays, so it must not take the place of a good one.
    counted = [each for each in holdings if each.id not in context.damage.by_id]
    is_done = True
    for session_id, rule in reversed(list(expired(counted, rules, context.clock.now_ns()))):
        try:
            if await sessions.remover.remove(session_id, keep_record=True):
                log.info("Retention removed a session.", session=session_id, rule=rule)
        except DamagedError as error:
            context.damage.note(error.damage)
        except (DatabaseError, StorageError, OSError) as error:
            is_done = is_done and not isinstance(error, DiskFullError)
            context.metrics.failures.labels("retention").inc()
            log.error("Retention cannot remove a session.", session=session_id, cause=str(error))
    return is_done


async def _trim_reports(context: Context, rules: Retention) -> None:
    while ids := await context.database.run(store.trim_analyses, rules.max_report_bytes):
        log.info("Retention removed reports.", sessions=ids, rule="max_report_bytes")
