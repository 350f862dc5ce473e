"""The API's socket."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from typing import cast

from aiohttp import web

from xbaton._daemon.api.errors import RefusalError, error_response
from xbaton_agent._address import Address
from xbaton_agent._status import SetupError


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, tls: ssl.SSLContext | None
) -> AsyncIterator[Address]:
    loop, runner = asyncio.get_running_loop(), web.AppRunner(app, shutdown_timeout=1)
    await runner.setup()

    def connection() -> _Connection:
        # Its access log stays silent, below the level that we log at.
        return _Connection(cast("web.Server", runner.server), loop=loop)

    try:
        try:
            server = await loop.create_server(connection, address.host, address.port, ssl=tls)
        except OSError as error:
            raise SetupError(f"listen: cannot listen on {address} ({error.strerror})") from None
        with closing(server):
            yield replace(address, port=server.sockets[0].getsockname()[1])
    finally:
        await runner.cleanup()


class _Connection(web.RequestHandler):
    """Answers even a request that is not valid HTTP in our shape.

    aiohttp's own answer, and its log line, quote the offending bytes, which may be a token.
    """

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        response = error_response(
            RefusalError(400, "this is not valid HTTP, or a line is too long")
        )
        response.force_close()
        return response
