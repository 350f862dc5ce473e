"""Our HTTP/2 client against gRPC's own server, in this process."""

import asyncio
import socket
from contextlib import aclosing
from functools import partial
from types import SimpleNamespace

import grpc
import pytest

from tests.support.processes import free_address, is_listening
from xbaton_core.address import Address
from xbaton_core.rpc.channels import connection_fault
from xbaton_stock.http2 import Http2Client

LARGE = bytes(range(256)) * 40_000
PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy")


@pytest.fixture
async def server():
    state = SimpleNamespace(held=asyncio.Event(), release=asyncio.Event(), left=asyncio.Event())

    async def answer(request, context):
        if request == b"fail":
            await context.abort(grpc.StatusCode.INTERNAL, "100% broken")
        if request == b"hold":
            state.held.set()
            try:
                await state.release.wait()
            finally:
                state.left.set()
        return LARGE if request == b"large" else request

    methods = {"Call": grpc.unary_unary_rpc_method_handler(answer)}
    state.grpc = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", methods)])
    state.address = Address("127.0.0.1", state.grpc.add_insecure_port("127.0.0.1:0"))
    await state.grpc.start()
    yield state
    await state.grpc.stop(None)


@pytest.fixture
async def proxy(server, monkeypatch):
    """An HTTP proxy that tunnels only to the server, and counts what comes back."""
    state = SimpleNamespace(requests=[], reply_bytes=0, status=b"200 OK")

    async def pump(reader, writer, is_reply):
        try:
            while data := await reader.read(1 << 16):
                state.reply_bytes += len(data) * is_reply
                writer.write(data)
        except ConnectionError:
            pass
        finally:
            writer.transport.abort()

    async def tunnel(reader, writer):
        state.requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 %s\r\nVia: test\r\n\r\n" % state.status)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.address.port)
        await asyncio.gather(pump(reader, far_writer, False), pump(far_reader, writer, True))

    tunnels = []
    listener = await asyncio.start_server(
        lambda *ends: tunnels.append(asyncio.create_task(tunnel(*ends))), "127.0.0.1", 0
    )
    for name in PROXY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    port = listener.sockets[0].getsockname()[1]
    monkeypatch.setenv("https_proxy", f"http://user:p%40ss@127.0.0.1:{port}")
    async with listener:
        yield state
        await asyncio.gather(*tunnels)


def client_of(address, max_bytes=10**8, use_proxy=False):
    return aclosing(Http2Client(address, max_bytes, use_proxy=use_proxy))


async def call(client, request, wait=None):
    return (await client.call("/test/Call", request, None, wait)).content


async def error_of(awaitable):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await awaitable
    return caught.value


@pytest.mark.parametrize("request_", [b"", b"small", bytes(40_000)], ids=len)
async def test_a_request_comes_back_whole(server, request_):
    async with client_of(server.address) as client:
        assert await call(client, request_) == request_


async def test_a_servers_error_keeps_its_code_and_its_text(server):
    async with client_of(server.address) as client:
        error = await error_of(call(client, b"fail"))
    assert (error.code(), error.details()) == (grpc.StatusCode.INTERNAL, "100% broken")


async def test_a_reply_over_the_limit_is_refused_and_the_connection_still_works(server):
    async with client_of(server.address, max_bytes=len(LARGE) - 1) as client:
        assert (await error_of(call(client, b"large"))).code().name == "RESOURCE_EXHAUSTED"
        assert await call(client, b"next") == b"next"


async def test_a_reply_stays_on_the_server_until_its_turn_while_other_calls_pass(server, proxy):
    async def wait(client):
        for _ in range(10):
            assert await call(client, b"other") == b"other"
        assert proxy.reply_bytes < 70_000

    async with client_of(server.address, use_proxy=True) as client:
        assert bytes(await call(client, b"large", partial(wait, client))) == LARGE
    assert len(proxy.requests) == 1


async def test_cancelling_a_call_ends_it_on_the_server(server):
    async with client_of(server.address) as client:
        held = asyncio.create_task(call(client, b"hold"))
        await server.held.wait()
        held.cancel()
        await server.left.wait()
    assert held.cancelled()


async def test_a_closing_server_refuses_new_calls_and_finishes_the_one_under_way(server):
    async with client_of(server.address) as client:
        held = asyncio.create_task(call(client, b"hold"))
        await server.held.wait()
        stopping = asyncio.create_task(server.grpc.stop(3600))
        # gRPC's asyncio server never answers a call that arrives just as it begins to stop.
        while is_listening(str(server.address)):  # noqa: ASYNC110
            await asyncio.sleep(0)
        with pytest.raises(grpc.aio.AioRpcError, match=r"UNAVAILABLE|CANCELLED"):
            await call(client, b"new")
        server.release.set()
        assert await held == b"hold"
    await stopping


async def test_a_closed_port_is_named_as_such():
    async with client_of(Address.parse(free_address())) as client:
        assert connection_fault(await error_of(call(client, b""))) == "connection refused"


async def test_an_unknown_name_is_named_as_such(monkeypatch):
    def fail(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    async with client_of(Address("localhost", 1)) as client:
        assert connection_fault(await error_of(call(client, b""))) == "its name does not resolve"


async def test_a_proxy_gets_the_address_and_the_credentials(server, proxy):
    async with client_of(server.address, use_proxy=True) as client:
        await call(client, b"")
    lines = proxy.requests[0].decode().splitlines()
    assert lines[0] == f"CONNECT {server.address} HTTP/1.1"
    assert "Proxy-Authorization: Basic dXNlcjpwQHNz" in lines


async def test_a_proxys_refusal_is_reported(server, proxy):
    proxy.status = b"403 Forbidden"
    async with client_of(server.address, use_proxy=True) as client:
        assert "proxy refused" in (await error_of(call(client, b""))).details()


@pytest.mark.parametrize(
    ("use_proxy", "no_proxy", "tunnels"),
    [(False, "", 0), (True, "a, 127.0.0.1", 0), (True, "127.0.0.0/8", 0), (True, "10.0.0.0/8", 1)],
)
async def test_a_proxy_is_used_only_where_it_applies(
    server, proxy, monkeypatch, use_proxy, no_proxy, tunnels
):
    monkeypatch.setenv("no_proxy", no_proxy)
    async with client_of(server.address, use_proxy=use_proxy) as client:
        await call(client, b"")
    assert len(proxy.requests) == tunnels
