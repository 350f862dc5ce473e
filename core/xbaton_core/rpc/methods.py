"""gRPC methods as typed objects, so that mypy checks the messages of both callers and servers."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)
CallContext: TypeAlias = "grpc.aio.ServicerContext[Q, R]"
Handler = grpc.GenericRpcHandler


class Method(Generic[Q, R]):
    """In each subclass, `on` gives the callable for a client, and `serve` a server's handler."""

    def __init__(self, service: str, name: str, request_type: type[Q], reply_type: type[R]) -> None:
        self.service, self.name, self.path = service, name, f"/{service}/{name}"
        self.request_type, self.reply_type = request_type, reply_type
        self._encode: Callable[[Q], bytes] = request_type.SerializeToString
        self._decode: Callable[[bytes], R] = reply_type.FromString

    def _handler(self, make: Callable[..., Any], function: object) -> Handler:
        handler = make(function, self.request_type.FromString, self.reply_type.SerializeToString)
        return grpc.method_handlers_generic_handler(self.service, {self.name: handler})


class Unary(Method[Q, R]):
    def on(self, channel: grpc.aio.Channel) -> "grpc.aio.UnaryUnaryMultiCallable[Q, R]":
        return channel.unary_unary(self.path, self._encode, self._decode)

    def serve(self, by: "Callable[[Q, CallContext[Q, R]], Awaitable[R]]") -> Handler:
        return self._handler(grpc.unary_unary_rpc_method_handler, by)


class ServerStream(Method[Q, R]):
    def on(self, channel: grpc.aio.Channel) -> "grpc.aio.UnaryStreamMultiCallable[Q, R]":
        return channel.unary_stream(self.path, self._encode, self._decode)

    def serve(self, by: "Callable[[Q, CallContext[Q, R]], Awaitable[None]]") -> Handler:
        return self._handler(grpc.unary_stream_rpc_method_handler, by)


class TwoWayStream(Method[Q, R]):
    def on(self, channel: grpc.aio.Channel) -> "grpc.aio.StreamStreamMultiCallable[Q, R]":
        return channel.stream_stream(self.path, self._encode, self._decode)

    def serve(self, by: "Callable[[object, CallContext[Q, R]], Awaitable[None]]") -> Handler:
        return self._handler(grpc.stream_stream_rpc_method_handler, by)
