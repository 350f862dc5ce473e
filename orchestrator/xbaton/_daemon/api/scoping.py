"""Keeping a limited token to its own groups and their sessions.

The check is by the route's path, before any handler runs, so a new route is closed to such tokens
until it says otherwise. What a token may not see answers as if it did not exist.
"""

from xbaton._daemon.api.errors import HttpError
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.config.requests import no_such_group
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.sessions.service import NO_SUCH_SESSION, NotFoundError


async def require_scope(route: Route, request: ApiRequest, context: Context) -> None:
    if route.path.startswith("/api/v1/sessions/{id}"):
        await require_session(request.session_id, request.scope, context)
    elif route.path.startswith("/api/v1/groups/{name}"):
        await context.groups.wait_until_known(request.name)
        if request.name not in (visible := context.groups.directory.visible_to(request.scope)):
            raise NotFoundError(no_such_group(visible))
    elif request.scope and not route.minds_scope:
        raise HttpError(403, "this is about all groups, and the token is limited to some")


async def require_session(session_id: str, scope: Scope | None, context: Context) -> None:
    if scope and not await context.database.run(store.is_in_scope, session_id, scope):
        raise NotFoundError(NO_SUCH_SESSION)
