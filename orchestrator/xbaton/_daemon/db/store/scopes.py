"""Queries on what a limited token may see."""

import sqlalchemy as sa

from xbaton._daemon.config.scope import Scope
from xbaton._daemon.db.database import read_only
from xbaton._daemon.db.store.rows import Condition, has_id
from xbaton._daemon.db.tables import session_tenants, sessions


def begins_with(column: sa.ColumnElement[str], prefix: str) -> Condition:
    """Not LIKE, which in SQLite ignores case."""
    return sa.func.substr(column, 1, len(prefix)) == prefix


def within(
    scope: Scope | None, group: sa.ColumnElement[str], tenant: sa.ColumnElement[str]
) -> Condition:
    """`Scope.covers` in SQL."""
    if not scope:
        return sa.true()
    of_parents = (begins_with(group, prefix) for prefix in scope.prefixes)
    return sa.or_(group.in_(scope.groups), tenant.in_(scope.tenants), *of_parents)


def session_within(scope: Scope | None) -> Condition:
    tenant = sa.select(session_tenants.c.tenant)
    of_session = tenant.where(session_tenants.c.session_id == sessions.c.id).scalar_subquery()
    return within(scope, sessions.c.group_name, of_session)


@read_only
def is_in_scope(db: sa.Connection, session_id: str, scope: Scope) -> bool:
    query = sa.select(sessions.c.id).where(has_id(session_id), session_within(scope))
    return db.scalar(query) is not None
