"""gRPC channels, set up for a cluster's internal traffic."""

from collections.abc import Mapping

import grpc
from grpc import StatusCode

from xbaton_core.address import Address

# The status codes that mean a failed connection or a silent peer.
CONNECTION_ERRORS = StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED

_OPTIONS = {
    # A connection of its own, so that a fresh channel never inherits another's back-off.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.service_config_disable_resolution": 1,
    # A call that gRPC repeats by itself could start a second recording.
    "grpc.enable_retries": 0,
    # Otherwise each report of an agent draws a ping, to size the window. This one fits a chunk.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 1 << 20,
    # Proxy variables are usually set for the internet, not for the cluster.
    "grpc.enable_http_proxy": 0,
}

_NO_ANSWER = "no answer"
_NO_CONNECTION = {
    "connection refused": "connection refused",
    "dns resolution failed": "its name does not resolve",
    "errors resolving": "its name does not resolve",
    "no route to host": "no route to it",
    "is unreachable": "no route to it",
    "timed out": _NO_ANSWER,
    "too many open files": "this process is out of file descriptors, so raise `ulimit -n`",
}
_BROKEN_CONNECTION = dict.fromkeys(
    ("socket closed", "connection reset", "end of tcp stream", "broken pipe"), "connection closed"
)


def open_channel(
    address: Address,
    options: Mapping[str, int | str],
    credentials: grpc.ChannelCredentials | None = None,
) -> grpc.aio.Channel:
    # Without the scheme, gRPC would take a host named "unix" for a scheme.
    target = f"dns:///{address}"
    settings = list({**_OPTIONS, **options}.items())
    if credentials is None:
        return grpc.aio.insecure_channel(target, settings)
    return grpc.aio.secure_channel(target, credentials, settings)


def rpc_error(code: StatusCode, details: str = "") -> grpc.aio.AioRpcError:
    return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)


def hang_up_error() -> grpc.aio.AioRpcError:
    return rpc_error(StatusCode.UNAVAILABLE, "socket closed")


def never_connected(error: grpc.aio.AioRpcError) -> bool:
    """Whether a call failed without receiving a single byte from the other side."""
    return connection_fault(error) in {_NO_ANSWER, *_NO_CONNECTION.values()}


def connection_fault(error: grpc.aio.AioRpcError) -> str:
    """Return the cause of a failed connection in a few words, from gRPC's long message."""
    if error.code() is StatusCode.DEADLINE_EXCEEDED:
        return _NO_ANSWER
    details = error.details() or error.code().name
    causes = {**_NO_CONNECTION, **_BROKEN_CONNECTION}
    return next((cause for mark, cause in causes.items() if mark in details.lower()), details)
