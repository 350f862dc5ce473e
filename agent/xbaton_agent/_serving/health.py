"""The standard gRPC health service. It needs no token, so that a kubelet can ask it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc

from xbaton_core.rpc.agent_protocol import HEALTH_SERVICE, SERVICE
from xbaton_protos.health_pb2 import HealthCheckRequest, HealthCheckResponse

_KNOWN = ("", SERVICE)


class Health:
    def __init__(self) -> None:
        self.stopping = asyncio.Event()

    def handler(self) -> grpc.GenericRpcHandler:
        codec = (HealthCheckRequest.FromString, HealthCheckResponse.SerializeToString)
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *codec),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *codec),
        }
        return grpc.method_handlers_generic_handler(HEALTH_SERVICE, methods)

    async def _check(
        self, request: HealthCheckRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> HealthCheckResponse:
        if request.service not in _KNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
        return self._answer(request)

    async def _watch(
        self, request: HealthCheckRequest, _: object
    ) -> AsyncIterator[HealthCheckResponse]:
        yield self._answer(request)
        await self.stopping.wait()
        yield self._answer(request)

    def _answer(self, request: HealthCheckRequest) -> HealthCheckResponse:
        if request.service not in _KNOWN:
            return HealthCheckResponse(status=HealthCheckResponse.SERVICE_UNKNOWN)
        if self.stopping.is_set():
            return HealthCheckResponse(status=HealthCheckResponse.NOT_SERVING)
        return HealthCheckResponse(status=HealthCheckResponse.SERVING)
