"""One gRPC call whose reply may take gigabytes.

gRPC's Python binding holds a reply three times over as it hands it to us: its own buffers, a copy
of each, and those joined. An agent shares its host's memory with the job. So for this one call we
speak HTTP/2 ourselves, and read into a single buffer that goes back to the system when dropped.
"""

import asyncio
import mmap
import os
from typing import Any
from urllib.parse import unquote

import grpc
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes

from xbaton_core.address import Address
from xbaton_core.rpc.channels import hang_up_error, rpc_error

_STREAM = 1
_PREFIX_BYTES = 5
_FRAME_BYTES = 1 << 20
_WINDOW_BYTES = 8 << 20
_CODES = {str(code.value[0]): code for code in grpc.StatusCode}


async def call_for_large_reply(
    address: Address, path: str, request: bytes, most_bytes: int
) -> memoryview:
    """Raise AioRpcError, as gRPC would. Cancelling hangs up."""
    try:
        reader, writer = await asyncio.open_connection(
            address.host, address.port, limit=_FRAME_BYTES
        )
    except OSError as error:
        raise rpc_error(grpc.StatusCode.UNAVAILABLE, os.strerror(error.errno or 0)) from None
    try:
        connection, reply = _begin(address, path, request), _Reply(most_bytes)
        while not reply.has_ended:
            writer.write(connection.data_to_send())
            if not (received := await reader.read(_FRAME_BYTES)):
                raise ConnectionResetError
            for event in connection.receive_data(received):
                reply.take(event, connection)
    except (OSError, H2Error):
        raise hang_up_error() from None
    finally:
        writer.transport.abort()
    return reply.content


class _Connection(H2Connection):
    def _receive_goaway_frame(self, _: object) -> tuple[list[Any], list[events.Event]]:
        """A server that is closing still finishes our call, though h2 would hear no more."""
        return [], []


def _begin(address: Address, path: str, request: bytes) -> H2Connection:
    connection = _Connection(H2Configuration(header_encoding="latin-1"))
    connection.initiate_connection()
    connection.update_settings(
        {SettingCodes.MAX_FRAME_SIZE: _FRAME_BYTES, SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES}
    )
    connection.increment_flow_control_window(_WINDOW_BYTES)
    headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": str(address)}
    headers |= {"content-type": "application/grpc", "te": "trailers"}
    connection.send_headers(_STREAM, list(headers.items()))
    message, room = b"\0" + len(request).to_bytes(4) + request, connection.max_outbound_frame_size
    for start in range(0, len(message), room):
        connection.send_data(_STREAM, message[start : start + room])
    connection.end_stream(_STREAM)
    return connection


class _Reply:
    def __init__(self, most_bytes: int) -> None:
        self.content = memoryview(b"")
        self.has_ended = False
        self._most_bytes = most_bytes
        self._prefix = b""
        self._filled = 0

    def take(self, event: events.Event, connection: H2Connection) -> None:
        match event:
            case events.DataReceived():
                self._append(memoryview(event.data))
                connection.acknowledge_received_data(event.flow_controlled_length, _STREAM)
            case events.ResponseReceived() | events.TrailersReceived() if event.stream_ended:
                self._conclude({str(name): str(value) for name, value in event.headers})
            case events.StreamReset() | events.StreamEnded() if not self.has_ended:
                raise ConnectionResetError

    def _append(self, data: memoryview) -> None:
        if lacking := _PREFIX_BYTES - len(self._prefix):
            self._prefix, data = self._prefix + bytes(data[:lacking]), data[lacking:]
            if len(self._prefix) == _PREFIX_BYTES and (size := int.from_bytes(self._prefix[1:])):
                if size > self._most_bytes:
                    raise rpc_error(grpc.StatusCode.RESOURCE_EXHAUSTED, "it is larger than max")
                self.content = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
        if (end := self._filled + len(data)) > len(self.content):
            raise rpc_error(grpc.StatusCode.INTERNAL, "its reply is longer than it said")
        if data:
            self.content[self._filled : end], self._filled = data, end

    def _conclude(self, trailers: dict[str, str]) -> None:
        code = _CODES.get(trailers.get("grpc-status", ""), grpc.StatusCode.UNKNOWN)
        if code is not grpc.StatusCode.OK:
            raise rpc_error(code, unquote(trailers.get("grpc-message", "")))
        if self._filled < len(self.content):
            raise rpc_error(grpc.StatusCode.INTERNAL, "its reply is shorter than it said")
        self.has_ended = True
