"""The standard gRPC health service. It needs no token, so that a kubelet can ask it."""

import asyncio

import grpc

from xbaton_core.rpc.agent_protocol import HEALTH_SERVICE, SERVICE
from xbaton_core.rpc.methods import CallContext, ServerStream, Unary
from xbaton_protos.health_pb2 import HealthCheckRequest as Request
from xbaton_protos.health_pb2 import HealthCheckResponse as Response

_KNOWN_SERVICES = ("", SERVICE)


def health_handlers(stopping: asyncio.Event) -> list[grpc.GenericRpcHandler]:
    def status(request: Request) -> Response:
        if request.service not in _KNOWN_SERVICES:
            return Response(status=Response.SERVICE_UNKNOWN)
        return Response(status=Response.NOT_SERVING if stopping.is_set() else Response.SERVING)

    async def check(request: Request, context: "CallContext[Request, Response]") -> Response:
        if request.service not in _KNOWN_SERVICES:
            await context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
        return status(request)

    async def watch(request: Request, context: "CallContext[Request, Response]") -> None:
        await context.write(status(request))
        await stopping.wait()
        await context.write(status(request))

    return [
        Unary(HEALTH_SERVICE, "Check", Request, Response).serve(check),
        ServerStream(HEALTH_SERVICE, "Watch", Request, Response).serve(watch),
    ]
