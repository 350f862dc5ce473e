"""Listening for the API's connections.

This module accepts connections itself. asyncio would accept without limit, and would not report a
connection until its TLS handshake was done.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from xbaton._daemon.api.connections import ConnectionLimiter, max_connections
from xbaton._daemon.api.errors import HttpError, error_response
from xbaton_core.address import Address
from xbaton_core.logs import log
from xbaton_core.status import SetupError

_ACCEPT_RETRY_S = 1.0


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, tls: ssl.SSLContext | None
) -> AsyncIterator[Address]:
    """Serve `app`, and yield the address with the port that was bound."""
    app.middlewares.insert(0, _mark_busy)
    runner = web.AppRunner(app, shutdown_timeout=1)
    async with AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        listeners = [stack.enter_context(each) for each in await _bind(address)]
        acceptor = _Acceptor(cast("web.Server", runner.server), tls, listeners)
        stack.push_async_callback(acceptor.stop)
        yield replace(address, port=listeners[0].getsockname()[1])


async def _bind(address: Address) -> list[socket.socket]:
    """Return a listening socket for each address that the host resolves to."""
    loop = asyncio.get_running_loop()
    try:
        server = await loop.create_server(
            asyncio.Protocol, address.host, address.port, start_serving=False
        )
        with closing(server):
            listeners = [each.dup() for each in server.sockets]
        for listener in listeners:
            listener.listen(socket.SOMAXCONN)
    except OSError as error:
        raise SetupError(f"listen: cannot listen on {address} ({error.strerror})") from None
    return listeners


class _Acceptor:
    def __init__(
        self, server: web.Server, tls: ssl.SSLContext | None, listeners: list[socket.socket]
    ) -> None:
        self._server = server
        self._tls = tls
        self._limiter = ConnectionLimiter(max_connections())
        self._tasks: set[asyncio.Task[None]] = set()
        for listener in listeners:
            self._track(asyncio.create_task(self._accept(listener), name="accept"))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                peer, _ = await asyncio.get_running_loop().sock_accept(listener)
            except ConnectionError:
                continue
            except OSError as error:  # Out of file descriptors. An immediate retry would spin.
                log.warning("The API cannot accept a connection.", cause=str(error))
                await asyncio.sleep(_ACCEPT_RETRY_S)
                continue
            with ExitStack() as close_if_cancelled:
                close_if_cancelled.enter_context(peer)
                await self._limiter.make_room()
                close_if_cancelled.pop_all()
            handler = _HttpProtocol(self._server, self._limiter, peer)
            self._track(asyncio.create_task(handler.connect(self._tls), name="handshake"))
            await asyncio.sleep(0)  # Let closed connections release their file descriptors.


@web.middleware
async def _mark_busy(request: web.Request, handler: Handler) -> web.StreamResponse:
    cast("_HttpProtocol", request.protocol).mark_busy()
    return await handler(request)


class _HttpProtocol(web.RequestHandler):
    """Serves one connection, and tells the limiter when the connection is busy or idle."""

    def __init__(self, server: web.Server, limiter: ConnectionLimiter, peer: socket.socket) -> None:
        # aiohttp's access log stays silent, since it is below the daemon's log level.
        super().__init__(server, loop=asyncio.get_running_loop())
        self._peer = peer
        self._limiter = limiter
        limiter.add(self._disconnect)

    async def connect(self, tls: ssl.SSLContext | None) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.connect_accepted_socket(lambda: self, self._peer, ssl=tls)
        except OSError:  # The handshake failed.
            self._limiter.remove(self._disconnect)

    def mark_busy(self) -> None:
        self._limiter.mark_busy(self._disconnect)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        try:
            return await super().finish_response(request, resp, start_time)
        finally:
            self._limiter.mark_idle(self._disconnect)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._limiter.remove(self._disconnect)
        super().connection_lost(exc)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Answer invalid HTTP with the API's usual error body.

        aiohttp's own answer, and its log line, quote the offending bytes, which may be a token.
        """
        if status != 400:
            return super().handle_error(request, status, exc, message)
        response = error_response(HttpError(400, "this is not valid HTTP, or a line is too long"))
        response.force_close()
        return response

    def _disconnect(self) -> None:
        if self.transport:
            self.transport.abort()
        else:  # There is no transport until the handshake is done. Make the handshake fail.
            with suppress(OSError):
                self._peer.shutdown(socket.SHUT_RDWR)
