"""Clients that connect and say nothing."""

import asyncio
import socket
import ssl
from contextlib import closing, suppress
from http.client import HTTPSConnection

import pytest
import trustme
from aiohttp import web

from tests.support.api import skipping_analyses
from tests.support.failpoints import preloading
from tests.support.processes import free_address, group_of
from tests.support.waiting import PATIENCE_S
from xbaton._daemon.api import connections, listener
from xbaton_core.address import Address

DESCRIPTORS = 200
FEW_DESCRIPTORS = f"import resource as r; r.setrlimit(r.RLIMIT_NOFILE, ({DESCRIPTORS},) * 2)"


def connect_silently(cluster, address):
    host, _, port = address.rpartition("/")[2].rpartition(":")
    for _ in range(DESCRIPTORS + 26):
        cluster.enter_context(socket.create_connection((host, int(port))))


def test_more_silent_connections_than_descriptors_starve_no_session(cluster, fake):
    stock = {"profiler_listen": free_address(), "profiler_group": "train"}
    daemon = cluster.daemon(
        skipping_analyses({**group_of(fake()), **stock}),
        env=preloading(cluster.folder, FEW_DESCRIPTORS),
    )
    connect_silently(cluster, daemon.url)
    connect_silently(cluster, stock["profiler_listen"])
    assert daemon.http("GET", "/healthz").status == 200
    assert daemon.capture()["state"] == "complete"
    assert not daemon.logged("cannot accept")


def test_tls_handshakes_that_never_begin_make_way_too(cluster):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    pair = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    pair.write_to_path(cluster.folder / "pair.pem")
    config = {"tls": {"cert_file": "pair.pem", "key_file": "pair.pem"}}
    daemon = cluster.daemon(
        skipping_analyses(config), env=preloading(cluster.folder, FEW_DESCRIPTORS)
    )
    connect_silently(cluster, daemon.url)
    address = daemon.url.removeprefix("https://")
    with closing(HTTPSConnection(address, timeout=PATIENCE_S, context=context)) as client:
        client.request("GET", "/healthz")
        assert client.getresponse().status == 200
    assert not daemon.logged("cannot accept")


@pytest.fixture
async def server():
    """Yields a way to connect and send, and the events by which /slow begins and may end."""
    has_begun, may_end, writers = asyncio.Event(), asyncio.Event(), []

    async def slow(_):
        has_begun.set()
        await may_end.wait()
        return web.Response()

    async def send(data):
        reader, writer = await asyncio.open_connection(address.host, address.port)
        writers.append(writer)
        writer.write(data)
        return reader

    app = web.Application()
    app.router.add_get("/slow", slow)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listener, "max_connections", lambda: 2)
        async with listener.listening(app, Address("127.0.0.1", 0), None) as address:
            yield send, has_begun, may_end
            for writer in writers:
                writer.close()


@pytest.mark.parametrize("sent", [b"", b"GET /slow HTTP/1.1\r\nHo"], ids=["nothing", "half"])
async def test_a_connection_without_a_whole_request_is_closed(server, monkeypatch, sent):
    monkeypatch.setattr(connections, "FIRST_REQUEST_TIMEOUT_S", 0.05)
    reader = await server[0](sent)
    with suppress(ConnectionResetError):
        assert await reader.read() == b""


async def test_at_the_cap_an_idle_connection_makes_way_and_a_busy_one_does_not(server):
    send, has_begun, may_end = server
    busy = await send(b"GET /slow HTTP/1.1\r\nHost: x\r\n\r\n")
    await has_begun.wait()
    idle = await send(b"GET /other HTTP/1.1\r\nHost: x\r\n\r\n")
    assert b"404" in await idle.readline()
    new = await send(b"GET /other HTTP/1.1\r\nHost: x\r\n\r\n")
    assert b"404" in await new.readline()
    await idle.read()
    may_end.set()
    assert b"200" in await busy.readline()
