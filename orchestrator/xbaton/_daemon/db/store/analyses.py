"""Queries on analyses, and on expired sessions, whose records count towards the same size limit."""

import sqlalchemy as sa

from xbaton._daemon.db.database import read_only
from xbaton._daemon.db.store.findings import save_worst_finding
from xbaton._daemon.db.store.rows import IS_OPEN, as_integer, has_id, write_manifest
from xbaton._daemon.db.store.sessions import IS_NOT_BEING_REMOVED, delete_session, get_session
from xbaton._daemon.db.tables import analyses, sessions
from xbaton._model.analysis import Analysis
from xbaton._model.manifest import Manifest

_MAX_TRIMMED_AT_ONCE = 200


def add_analysis_attempt(db: sa.Connection, session_id: str, change: int = 1) -> int:
    """Count one more attempt at an analysis, or with -1 take one back. Return the new count."""
    query = sa.select(as_integer(analyses.c.tries)).where(analyses.c.session_id == session_id)
    tries = int(db.scalar(query) or 0) + change
    _upsert(db, session_id, tries=tries)
    return tries


def save_analysis(db: sa.Connection, manifest: Manifest, analysis: Analysis) -> None:
    if write_manifest(db, manifest, {}):
        save_worst_finding(db, manifest)
    save_report(db, manifest.id, analysis)


def save_report(db: sa.Connection, session_id: str, analysis: Analysis) -> None:
    report = analysis.report
    _upsert(db, session_id, report=report, absence=analysis.absence, size_bytes=len(report or b""))


def amend_analysis(db: sa.Connection, session_id: str, analysis: Analysis) -> Manifest | None:
    """Replace a closed session's report and summary. Return its manifest, or None if it is gone."""
    is_settled = ~IS_OPEN, IS_NOT_BEING_REMOVED
    db.execute(sa.select(sessions.c.id).where(has_id(session_id)).with_for_update())
    if manifest := get_session(db, session_id, *is_settled):
        manifest.summary = analysis.summary
        save_analysis(db, manifest, analysis)
        if manifest.expired:
            expire_session(db, manifest)  # It counts the record's size too.
    return manifest


@read_only
def analysis_of(db: sa.Connection, session_id: str) -> Analysis | None:
    """Return the report or why there is none, with `summary` unset. Return None until analysed."""
    columns = sa.select(analyses.c.report, analyses.c.absence, sessions.c.closed_ns)
    query = columns.select_from(sessions.outerjoin(analyses)).where(has_id(session_id))
    if not (row := db.execute(query).first()):
        return Analysis(absence="it has just been deleted")
    if row.report or row.absence:
        return Analysis(report=row.report, absence=row.absence)
    return Analysis(absence="it ended under an earlier xbaton") if row.closed_ns else None


def expire_session(db: sa.Connection, manifest: Manifest) -> None:
    """Record that a session's files are removed. Do nothing if its record was deleted meanwhile."""
    if write_manifest(db, manifest, {"expired": True, "size_bytes": 0, "asked": None}):
        length = sa.select(sa.func.length(analyses.c.report))
        report_bytes = db.scalar(length.where(analyses.c.session_id == manifest.id)) or 0
        _upsert(db, manifest.id, size_bytes=report_bytes + len(manifest.model_dump_json()))


def trim_analyses(db: sa.Connection, max_bytes: int) -> list[str]:
    """Drop the oldest reports until the rest fit. An expired session goes with its report."""
    size = as_integer(analyses.c.size_bytes)
    total = sa.select(sa.func.sum(size))
    if (excess_bytes := (db.scalar(total) or 0) - max_bytes) <= 0:
        return []
    excess_bytes -= db.scalar(total.join_from(analyses, sessions).where(sessions.c.pinned)) or 0
    columns = sa.select(sessions.c.id, sessions.c.expired, size).join_from(analyses, sessions)
    eligible = columns.where(size > 0, ~sessions.c.pinned, ~IS_OPEN, IS_NOT_BEING_REMOVED)
    oldest = eligible.order_by(sessions.c.id).limit(_MAX_TRIMMED_AT_ONCE)
    trimmed = []
    for session_id, is_expired, size_bytes in db.execute(oldest.with_for_update(of=sessions)).all():
        if excess_bytes <= 0:
            break
        if is_expired:
            delete_session(db, session_id)
        else:
            absence = "retention.max_report_bytes removed it; download the session to analyse it"
            _upsert(db, session_id, report=None, absence=absence, size_bytes=0)
        excess_bytes -= size_bytes
        trimmed.append(session_id)
    return trimmed


def _upsert(db: sa.Connection, session_id: str, **values: object) -> None:
    query = analyses.update().where(analyses.c.session_id == session_id).values(values)
    if not db.execute(query).rowcount:
        blank = {"session_id": session_id, "size_bytes": 0, "tries": 0}
        db.execute(analyses.insert().values(blank | values))
