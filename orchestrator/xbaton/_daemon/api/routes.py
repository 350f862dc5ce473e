"""Routes as data. Both the server and the OpenAPI document are built from them."""

import gzip
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel

from xbaton._daemon.api.models import Query
from xbaton._daemon.config.scope import Scope
from xbaton_core.tasks import in_thread

Access = Literal["open", "read", "full"]


@dataclass(frozen=True, slots=True)
class ApiRequest:
    """An authenticated request, with its validated query and its parsed body."""

    http: web.Request
    caller: str
    access: Literal["read", "full"]
    scope: Scope | None
    query: Any
    body: dict[str, Any]

    @property
    def session_id(self) -> str:
        return self.http.match_info["id"]

    @property
    def name(self) -> str:
        """The group or the schedule in the path."""
        return self.http.match_info["name"]

    async def reply_with_json(self, gzipped: bytes, plain: bytes | None = None) -> web.Response:
        """Send JSON that is gzipped already, or unpack it for a client that takes no gzip."""
        headers = {"Vary": "Accept-Encoding"}
        if re.search(r"\bgzip *(,|$)", self.http.headers.get("Accept-Encoding", "")):
            body, headers["Content-Encoding"] = gzipped, "gzip"
        else:
            body = plain or await in_thread(gzip.decompress, gzipped)
        return web.Response(body=body, content_type="application/json", headers=headers)


Handler = Callable[[ApiRequest], Awaitable[BaseModel | web.StreamResponse | None]]


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    handler: Handler
    """The handler's name and docstring go into the OpenAPI document."""
    access: Access
    reply: type[BaseModel] | str | None
    """The response's model, or else its media type."""
    status: int = 200
    query: type[Query] = Query
    body: type[BaseModel] | None = None
    errors: tuple[int, ...] = ()
    """Error statuses besides those that the access, path, query and body imply."""
    headers: tuple[str, ...] = ()
    minds_scope: bool = False
    """Whether the handler keeps a limited token to its scope. See `scoping`."""

    @property
    def is_download(self) -> bool:
        """Whether the route sends a file. If so it also answers HEAD, and accepts a ticket."""
        return "Range" in self.headers
