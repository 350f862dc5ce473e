"""The aiohttp application, which checks each request's origin, token, query and body."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_origin
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from xbaton._daemon.api import tickets
from xbaton._daemon.api.errors import HttpError, error_response
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.api.scoping import require_scope
from xbaton._daemon.config.requests import InvalidError
from xbaton._daemon.config.settings import Caller, Settings
from xbaton._daemon.context import Context
from xbaton._model.options.documents import DocumentError, decode_text, parse_json
from xbaton._model.options.validation_errors import explain
from xbaton_core.address import Address
from xbaton_core.logs import add_to_log, log, log_context
from xbaton_core.text import format_bytes

_BODY_TIMEOUT_S = 30
# The last two are the defaults of curl and urllib. The origin check stops a browser's forms.
_JSON_TYPES = ("application/json", "application/octet-stream", "application/x-www-form-urlencoded")


def build_app(routes: Sequence[Route], context: Context) -> web.Application:
    @web.middleware
    async def catch_and_log(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await handler(request)
        except Exception as error:  # noqa: BLE001
            response = error_response(error)
        resource = request.match_info.route.resource
        path_pattern = resource.canonical if resource else ""
        context.metrics.requests.labels(path_pattern, response.status).inc()
        if request.method not in ("GET", "HEAD") or response.status in (401, 403):
            facts = {"method": request.method, "path": request.path, "status": response.status}
            caller = {"by": request.remote, **log_context()}
            log.info("Answered a request.", **caller | facts)
        return response

    app = web.Application(middlewares=[catch_and_log])
    for route in routes:
        app.router.add_route(route.method, route.path, _checked_handler(route, context))
        if route.is_download:
            app.router.add_route("HEAD", route.path, _checked_handler(route, context))
    return app


def _checked_handler(route: Route, context: Context) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        settings, caller, query = context.settings, Caller("", "read"), None
        if route.access != "open":
            _refuse_other_origins(request, settings)
            caller = _authenticate(request, route, settings, context.clock.now_ns())
            query = validated(route.query, _query_of(request, route))
        body = await _read_body(request, settings.config.limits.max_body) if route.body else {}
        checked = ApiRequest(request, caller.name, caller.access, caller.scope, query, body)
        await require_scope(route, checked, context)
        reply = await route.handler(checked)
        if isinstance(reply, BaseModel):
            return web.json_response(text=reply.model_dump_json(), status=route.status)
        return web.Response(status=route.status) if reply is None else reply

    return handle


def validated(model: type[BaseModel], data: object) -> Any:  # noqa: ANN401
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidError(explain(error, model)) from None


def _refuse_other_origins(request: web.Request, settings: Settings) -> None:
    """Without tokens, refuse other sites' pages, which can reach loopback through a browser."""
    if settings.callers:
        return
    host = request.headers.get("Host", "").lower()
    origin = request.headers.get("Origin")
    is_foreign = origin is not None and origin.lower().partition("://")[2] != host
    is_sent_by_other_site = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if is_foreign or is_sent_by_other_site:
        raise HttpError(403, "a web page from another origin may not use this daemon")
    # A page can also point its own name at 127.0.0.1, and so become the same origin.
    if Address.parse(settings.config.listen, any_port=True).is_loopback and not _is_loopback(host):
        raise HttpError(403, "without tokens, this daemon answers only to localhost; add `tokens`")


def _is_loopback(host_header: str) -> bool:
    try:
        return Address(urlsplit(f"//{host_header}").hostname or "", 0).is_loopback
    except ValueError:
        return False


def token_of(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _authenticate(request: web.Request, route: Route, settings: Settings, now_ns: int) -> Caller:
    """Return the caller, with the peer's address added to its name, if it may use the route."""
    caller = _identify(request, route, settings, now_ns)
    who = f"{caller.name} at {request.remote}"
    add_to_log(by=who)
    if route.access == "full" and caller.access != "full":
        raise HttpError(403, f"the token {caller.name} may only read")
    return replace(caller, name=who)


def _identify(request: web.Request, route: Route, settings: Settings, now_ns: int) -> Caller:
    if not settings.callers:
        return Caller("anonymous", "full")
    if (token := token_of(request)) and (caller := settings.caller_with(token)):
        return caller
    if route.is_download and (ticket := request.query.get("ticket")):
        if caller := tickets.holder_of(ticket, request.match_info["id"], settings, now_ns):
            return replace(caller, access="read")
        raise HttpError(401, "the ticket has expired, or is another session's; ask for a new one")
    raise HttpError(401, "the token is wrong or missing; send `Authorization: Bearer TOKEN`")


def _query_of(request: web.Request, route: Route) -> dict[str, object]:
    """Collect the query. A repeated parameter becomes a list, which only list fields accept."""
    fields = route.query.model_fields
    lists = {name for name, field in fields.items() if get_origin(field.annotation) is list}
    values = {name: request.query.getall(name) for name in request.query}
    if route.is_download and len(values.get("ticket", ())) == 1:
        del values["ticket"]
    return {name: each if name in lists or each[1:] else each[0] for name, each in values.items()}


async def _read_body(request: web.Request, max_bytes: int) -> dict[str, Any]:
    if request.content_type not in _JSON_TYPES:
        raise HttpError(415, "send the body as application/json")
    too_large = HttpError(413, f"the body is over limits.max_body, {format_bytes(max_bytes)}")
    if (request.content_length or 0) > max_bytes:
        raise too_large
    content = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            while block := await request.content.readany():
                content += block
                if len(content) > max_bytes:
                    raise too_large
        body = parse_json(decode_text(bytes(content)))
    except TimeoutError:
        raise HttpError(408, f"the body did not arrive within {_BODY_TIMEOUT_S} s") from None
    except (DocumentError, ValueError, RecursionError, web.RequestPayloadError) as error:
        raise HttpError(400, f"the body cannot be read: {error}") from None
    if not isinstance(body, dict):
        raise InvalidError([((), "the body must be a JSON object")])
    return body
