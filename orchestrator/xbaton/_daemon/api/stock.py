"""The stock profiler protocol, so that XProf's Capture button can capture a whole group.

The stock client saves each `tool_data` entry of the reply in its own log folder. So the trace
travels in the reply, and the paths that a request names are ignored.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import grpc
from pydantic import ValidationError

from xbaton._daemon.api.connections import FIRST_REQUEST_TIMEOUT_S, max_connections
from xbaton._daemon.config.requests import InvalidError
from xbaton._daemon.context import Context
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.service import DrainingError, QueueFullError, Sessions
from xbaton._model.manifest import Manifest
from xbaton._model.options.models import ProfileOptions
from xbaton._storage.bucket import Bucket, StorageError
from xbaton_core.address import Address
from xbaton_core.logs import log
from xbaton_core.status import SetupError
from xbaton_core.tasks import in_thread
from xbaton_protos.profiler_pb2 import ProfileRequest, ProfileResponse, TerminateRequest
from xbaton_stock.client import SERVICE
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES

RpcContext = grpc.aio.ServicerContext[Any, Any]

# The share of the client's time after the window that is reserved for merging and replying.
_REPLY_SHARE = 0.2
_MAX_IDLE_MS = 60_000


class StockService:
    def __init__(self, context: Context, sessions: Sessions, archive: Archive) -> None:
        self._context = context
        self._sessions = sessions
        self._archive = archive
        self._session_ids: dict[str, str] = {}
        """The daemon's session id for each id that a stock client chose."""

    @asynccontextmanager
    async def serving(self, listen: Address) -> AsyncIterator[Address]:
        unary = grpc.unary_unary_rpc_method_handler
        codec = ProfileRequest.FromString, ProfileResponse.SerializeToString
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Profile": unary(self._profile, *codec),
            "Terminate": unary(self._terminate, TerminateRequest.FromString),
        }
        handler = grpc.method_handlers_generic_handler(SERVICE, methods)
        options = {
            "grpc.so_reuseport": 0,
            # Keep clients from using up the file descriptors that sessions need.
            "grpc.max_allowed_incoming_connections": max(1, max_connections() // 4),
            "grpc.server_handshake_timeout_ms": round(FIRST_REQUEST_TIMEOUT_S * 1000),
            "grpc.max_connection_idle_ms": _MAX_IDLE_MS,
        }
        server = grpc.aio.server(handlers=[handler], options=list(options.items()))
        try:
            port = server.add_insecure_port(str(listen))
        except RuntimeError:
            raise SetupError(f"profiler_listen: cannot listen on {listen}; is it in use?") from None
        await server.start()
        try:
            yield replace(listen, port=port)
        finally:
            await server.stop(grace=1)

    async def _profile(self, request: ProfileRequest, rpc: RpcContext) -> ProfileResponse:
        try:
            manifest = await self._sessions.submit(self._admit(request, rpc))
            by = manifest.requested_by
            log.info("A stock client asked for a session.", session=manifest.id, by=by)
            manifest = await self._wait(manifest, request.session_id, rpc)
            if not manifest.merged:
                of_hosts = [f"{h.name}: {error}" for h in manifest.hosts for error in h.errors]
                causes = "; ".join(manifest.errors + of_hosts)
                message = f"session {manifest.id} is {manifest.state}: {causes}"
                await rpc.abort(grpc.StatusCode.FAILED_PRECONDITION, message[:2000])
            return await self._reply(manifest, as_xspace=request.emit_xspace)
        except (InvalidError, ValidationError) as error:
            await rpc.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except (DrainingError, QueueFullError, DatabaseError, StorageError, OSError) as error:
            await rpc.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))

    async def _terminate(self, request: TerminateRequest, _: RpcContext) -> bytes:
        if session_id := self._session_ids.get(request.session_id):
            await self._sessions.stop(session_id)
        return b""

    def _admit(self, request: ProfileRequest, rpc: RpcContext) -> Manifest:
        """Turn a stock request into a pending session of `profiler_group`."""
        options = ProfileOptions.from_proto(request.opts).model_dump(mode="json")
        duration_ms = request.opts.duration_ms or request.duration_ms
        if not duration_ms:
            raise InvalidError([(("duration_ms",), "must be more than 0")])
        # Ignore the client's start time, which is on its own clock. Start as soon as possible.
        options |= {"duration_ms": duration_ms, "start_timestamp_ns": 0, "repository_path": ""}
        body = {"group": self._context.settings.config.profiler_group, "profiler_options": options}
        return self._context.admit(body, f"stock client at {rpc.peer()}")

    async def _wait(self, pending: Manifest, client_id: str, rpc: RpcContext) -> Manifest:
        self._session_ids[client_id] = pending.id
        # Abandon slow hosts before the client's deadline, so that it gets the others' traces.
        timeout_s = rpc.time_remaining()
        window_s = pending.options["profiler_options"]["duration_ms"] / 1000
        if timeout_s is not None:
            timeout_s -= max(0, timeout_s - window_s) * _REPLY_SHARE
        try:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._sessions.wait(pending.id), timeout_s)
            await self._sessions.stop(pending.id, abandon=True)
            return await self._sessions.wait(pending.id)
        except asyncio.CancelledError:
            with suppress(DatabaseError):
                await self._sessions.stop(pending.id)
            raise
        finally:
            self._session_ids.pop(client_id, None)

    async def _reply(self, manifest: Manifest, *, as_xspace: bool) -> ProfileResponse:
        reply, total_bytes = ProfileResponse(), 0
        for number, name in enumerate(manifest.merged, start=1):
            content = await self._read(manifest, name)
            total_bytes += len(content)
            if total_bytes > MAX_MESSAGE_BYTES - 4096 or (as_xspace and number > 1):
                raise StorageError(f"session {manifest.id} is too large for one reply; download it")
            if as_xspace:
                reply.xspace = content
            else:
                file_name = "xplane.pb" if number == 1 else f"{number}.xplane.pb"
                reply.tool_data.add(name=file_name, data=content)
        return reply

    async def _read(self, manifest: Manifest, name: str) -> bytes:
        if not manifest.location:
            return await in_thread((self._archive.root / name).read_bytes)
        bucket = Bucket(manifest.location)
        return b"".join([block async for block in bucket.read(name, 0, await bucket.size(name))])
