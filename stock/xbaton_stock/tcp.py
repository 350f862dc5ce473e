"""Opening a TCP connection as gRPC does, so that proxies and errors are the same as for agents."""

import asyncio
import os
import re
import socket
from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from grpc import StatusCode

from xbaton_core.address import Address
from xbaton_core.rpc.channels import rpc_error


async def open_connection(
    address: Address, *, use_proxy: bool
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Connect to the address, through a proxy's tunnel if one applies. Raise AioRpcError."""
    proxy = _proxy_for(address.host) if use_proxy else None
    host, port = (proxy.hostname, proxy.port or 443) if proxy else (address.host, address.port)
    try:
        reader, writer = await asyncio.open_connection(
            host, port, limit=1 << 20, happy_eyeballs_delay=0.25
        )
        try:
            if proxy:
                await _open_tunnel(address, proxy, reader, writer)
        except BaseException:
            writer.transport.abort()
            raise
    except socket.gaierror:
        raise rpc_error(StatusCode.UNAVAILABLE, "DNS resolution failed") from None
    except OSError as error:
        # For a name with several addresses, asyncio gives the error numbers only as text.
        number = error.errno or next(map(int, re.findall(r"Errno (\d+)", str(error))), 0)
        cause = os.strerror(number) if number else str(error)
        raise rpc_error(StatusCode.UNAVAILABLE, cause) from None
    return reader, writer


async def _open_tunnel(
    address: Address, proxy: SplitResult, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    writer.write(f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n".encode())
    if credentials := proxy.netloc.rpartition("@")[0]:
        encoded = b64encode(unquote_to_bytes(credentials))
        writer.write(b"Proxy-Authorization: Basic %s\r\n" % encoded)
    writer.write(b"\r\n")
    if not re.match(rb"HTTP/\S+ 2", await reader.readline()):
        raise rpc_error(StatusCode.UNAVAILABLE, "the proxy refused to connect")
    while (await reader.readline()).strip():
        pass  # Skip the headers of the proxy's answer.


def _proxy_for(host: str) -> SplitResult | None:
    env = os.environ.get
    for entry in env("no_grpc_proxy", env("no_proxy", "")).lower().replace(",", " ").split():
        with suppress(ValueError):  # The host is a name, or the entry is no network.
            if ip_address(host) in ip_network(entry, strict=False):
                return None
        if f".{host}".endswith(f".{entry.lstrip('.')}"):
            return None
    url = urlsplit(env("grpc_proxy", env("https_proxy", env("http_proxy", ""))))
    return url if url.scheme == "http" and url.hostname else None
