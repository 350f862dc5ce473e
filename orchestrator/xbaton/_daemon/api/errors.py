"""Turning any exception into an HTTP status and the API's one error body."""

from http import HTTPStatus

from aiohttp import web

from xbaton._daemon.api.models import ErrorBody, ErrorDetail, FieldFault
from xbaton._daemon.config.requests import InvalidError
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions import service
from xbaton._daemon.viewing.viewers import ViewerError
from xbaton._storage.bucket import StorageError
from xbaton_core.logs import log

CODES = {
    400: "malformed",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "timeout",
    409: "conflict",
    413: "too_large",
    415: "unsupported_media_type",
    416: "range_not_satisfiable",
    422: "invalid",
    429: "queue_full",
    503: "unavailable",
}
_STATUSES: dict[type[Exception], int] = {
    service.NotFoundError: 404,
    DamagedError: 404,
    service.ConflictError: 409,
    InvalidError: 422,
    service.QueueFullError: 429,
    service.DrainingError: 503,
    DatabaseError: 503,
    StorageError: 503,
    ViewerError: 503,
    OSError: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}}
_MAX_FIELDS = 20


class HttpError(Exception):
    """A request is refused with this status."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def error_response(error: Exception) -> web.Response:
    message, headers = str(error), {}
    if isinstance(error, HttpError):
        status, headers = error.status, error.headers
    elif isinstance(error, web.HTTPException):
        status, message = error.status, f"{HTTPStatus(error.status).phrase}; see /openapi.json"
        headers = {name: value for name, value in error.headers.items() if name == "Allow"}
    else:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)
    if status == 500:
        log.error("A request broke off.", exc_info=error)
        message = "the daemon could not handle this; see its log"
    faults = error.faults[:_MAX_FIELDS] if isinstance(error, InvalidError) else []
    fields = [FieldFault(field=_truncate(name), message=_truncate(why)) for name, why in faults]
    code = CODES.get(status, "internal")
    detail = ErrorDetail(code=code, message=_truncate(message), fields=fields)
    body = ErrorBody(error=detail).model_dump_json()
    return web.json_response(text=body, status=status, headers=_HEADERS.get(status, {}) | headers)


def _truncate(text: str) -> str:
    """Shorten a message and make it valid Unicode, since errors quote the request."""
    return text[:2000].encode(errors="replace").decode()
