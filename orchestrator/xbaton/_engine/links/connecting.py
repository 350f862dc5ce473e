"""Finding out what listens at an address, or why we cannot talk to it.

The first call is a health check, which needs no token, so that only agents are sent the token.
"""

import asyncio
import ssl
from contextlib import suppress

import grpc

from xbaton._engine.links.agent import AgentLink
from xbaton._engine.links.link import ConnectionSettings, Link, LinkContext, LinkFactory
from xbaton._engine.links.server import ServerLink
from xbaton_core.address import Address
from xbaton_core.problems import Code, problem
from xbaton_core.rpc.agent_protocol import HEALTH_SERVICE, SERVICE
from xbaton_core.rpc.channels import (
    CONNECTION_ERRORS,
    connection_fault,
    never_connected,
    open_channel,
)
from xbaton_core.status import CaptureError, Status
from xbaton_protos.health_pb2 import HealthCheckRequest

_HEALTH_CHECK = f"/{HEALTH_SERVICE}/Check"
_HANDSHAKE_TIMEOUT_S = 2.0


def grpc_links() -> LinkFactory:
    return LinkFactory(connect, link_to_agent)


def link_to_agent(address: Address, shared: LinkContext) -> Link:
    credentials = shared.connection.security.channel_credentials()
    channel = open_channel(address, shared.connection.channel_options, credentials)
    return AgentLink(address, channel, shared)


async def connect(address: Address, shared: LinkContext) -> Link:
    tracked = shared.tracked.get(str(address))
    if tracked and tracked.channel.get_state() is grpc.ChannelConnectivity.READY:
        return AgentLink(address, tracked.channel, shared, tracked)
    settings = shared.connection
    credentials = settings.security.channel_credentials()
    try:
        if channel := await _agent_channel(address, settings, credentials):
            return AgentLink(address, channel, shared)
    except grpc.aio.AioRpcError as error:
        if never_connected(error):
            raise _unreachable(connection_fault(error)) from None
    else:
        return ServerLink(address, shared)
    # Something listens, but the handshake failed. If we used TLS, try without.
    if credentials:
        with suppress(grpc.aio.AioRpcError):
            if not (channel := await _agent_channel(address, settings, None)):
                return ServerLink(address, shared, (problem(Code.PLAIN_SERVER),))
            await channel.close()
            raise CaptureError(Status.DENIED, problem(Code.AGENT_WITHOUT_TLS))
    raise await _explain_handshake(address, settings)


async def _agent_channel(
    address: Address, settings: ConnectionSettings, credentials: grpc.ChannelCredentials | None
) -> grpc.aio.Channel | None:
    """Return an open channel if an agent answers, or None if another gRPC server does."""
    channel = open_channel(address, settings.channel_options, credentials)
    check: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_HEALTH_CHECK)
    request = HealthCheckRequest(service=SERVICE).SerializeToString()
    try:
        await check(request, timeout=settings.timeout_s)
    except BaseException as error:
        await channel.close()
        if isinstance(error, grpc.aio.AioRpcError) and error.code() not in CONNECTION_ERRORS:
            return None
        raise
    return channel


def _unreachable(cause: str) -> CaptureError:
    return CaptureError(Status.UNREACHABLE, problem(Code.CANNOT_CONNECT, cause=cause))


async def _explain_handshake(address: Address, settings: ConnectionSettings) -> CaptureError:
    """Try TLS with Python's own client, which unlike gRPC says what went wrong."""
    has_ca = settings.security.ca is not None
    context = settings.security.tls_context
    context.set_alpn_protocols(["h2"])
    name = settings.tls_server_name or address.host
    try:
        async with asyncio.timeout(_HANDSHAKE_TIMEOUT_S):
            _, writer = await asyncio.open_connection(
                address.host, address.port, ssl=context, server_hostname=name
            )
    except ssl.SSLCertVerificationError as error:
        rejected = problem(Code.CERTIFICATE_REJECTED, cause=error.verify_message.rstrip("."))
        return CaptureError(Status.DENIED, rejected if has_ca else problem(Code.TLS_NEEDED))
    except OSError:
        return _unreachable("something listens there, but it does not speak gRPC")
    writer.transport.abort()
    return CaptureError(Status.DENIED, problem(Code.HANDSHAKE_REFUSED))
