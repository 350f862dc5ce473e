"""Unary gRPC calls over plain HTTP/2, for replies that can take gigabytes.

gRPC's Python binding holds a reply three times over: in its own buffers, in a copy of each, and in
those copies joined. An agent shares its host's memory with the job. So this client speaks HTTP/2
itself, and reads a reply into one buffer that goes back to the system when it is dropped.
"""

import asyncio
import mmap
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from grpc import StatusCode
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes
from hyperframe.frame import GoAwayFrame

from xbaton_core.address import Address
from xbaton_core.rpc.channels import hang_up_error, rpc_error
from xbaton_stock.tcp import open_connection

WaitForSlot = Callable[[], Awaitable[object]]

# Each gRPC message starts with a compression flag and its length.
_PREFIX_BYTES = 5
_FRAME_BYTES = 1 << 20
_WINDOW_BYTES = 8 << 20
_NOT_FOUND: object = (":status", "404")
_CODES = {str(code.value[0]): code for code in StatusCode}


class Reply:
    """One call's reply, and the monotonic times when the request left and the reply came."""

    def __init__(self, max_bytes: int) -> None:
        self.content = memoryview(b"")
        self.sent_ns = self.received_ns = 0
        self._max_bytes = max_bytes
        self._prefix = b""
        self._filled_bytes = 0

    def append(self, data: memoryview) -> None:
        if lacking := _PREFIX_BYTES - len(self._prefix):
            self._prefix, data = self._prefix + bytes(data[:lacking]), data[lacking:]
            if len(self._prefix) == _PREFIX_BYTES and (size := int.from_bytes(self._prefix[1:])):
                if size > self._max_bytes:
                    raise rpc_error(StatusCode.RESOURCE_EXHAUSTED, "it is larger than max")
                self.content = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
        if (end := self._filled_bytes + len(data)) > len(self.content):
            raise rpc_error(StatusCode.INTERNAL, "its reply is longer than it said")
        if data:
            self.content[self._filled_bytes : end], self._filled_bytes = data, end

    def validate(self, trailers: dict[str, str]) -> None:
        code = _CODES.get(trailers.get("grpc-status", ""), StatusCode.UNKNOWN)
        if code is not StatusCode.OK:
            raise rpc_error(code, unquote(trailers.get("grpc-message", "")))
        if self._filled_bytes < len(self.content):
            raise rpc_error(StatusCode.INTERNAL, "its reply is shorter than it said")


class Http2Client:
    """Makes all calls to one server over one connection, and reconnects when that has closed."""

    def __init__(self, address: Address, max_reply_bytes: int, *, use_proxy: bool) -> None:
        self._address = address
        self._max_reply_bytes = max_reply_bytes
        self._use_proxy = use_proxy
        self._connections: list[_Connection] = []
        self._connecting = asyncio.Lock()

    async def call(
        self, path: str, request: bytes, timeout_s: float | None, wait: WaitForSlot | None = None
    ) -> Reply:
        """Return the reply, or raise AioRpcError as gRPC would.

        `wait` is awaited once the reply is ready. Until it returns, HTTP/2's flow control keeps
        all but the first 64 KiB of the reply on the server.
        """
        try:
            async with asyncio.timeout(timeout_s):
                connection = await self._connect()
                return await connection.call(path, request, Reply(self._max_reply_bytes), wait)
        except TimeoutError:
            raise rpc_error(StatusCode.DEADLINE_EXCEEDED) from None
        except H2Error:
            raise hang_up_error() from None

    async def aclose(self) -> None:
        for connection in self._connections:
            await connection.aclose()

    async def _connect(self) -> "_Connection":
        async with self._connecting:
            if not self._connections or self._connections[-1].is_closing:
                reader, writer = await open_connection(self._address, use_proxy=self._use_proxy)
                self._connections.append(_Connection(self._address, reader, writer))
            return self._connections[-1]


class _Connection(H2Connection):
    def __init__(
        self, address: Address, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        super().__init__(H2Configuration(header_encoding="latin-1"))
        self.is_closing = False
        self._address, self._writer = address, writer
        self._inboxes: dict[int, asyncio.Queue[tuple[events.Event | None, int]]] = {}
        """Each call's events and their arrival times, by stream. None ends the call."""
        self.initiate_connection()
        self.update_settings({SettingCodes.MAX_FRAME_SIZE: _FRAME_BYTES})
        self.max_inbound_frame_size = _FRAME_BYTES
        self.increment_flow_control_window(_WINDOW_BYTES)
        self._receiving = asyncio.create_task(self._receive(reader), name=f"receive {address}")

    async def call(
        self, path: str, request: bytes, reply: Reply, wait: WaitForSlot | None
    ) -> Reply:
        stream = self.get_next_available_stream_id()
        inbox = self._inboxes[stream] = asyncio.Queue()
        try:
            reply.sent_ns = self._send_request(stream, path, request)
            while True:
                match await inbox.get():
                    case events.DataReceived() as event, arrived_ns:
                        reply.received_ns = reply.received_ns or arrived_ns
                        reply.append(memoryview(event.data))
                        self._allow(event.flow_controlled_length, stream)
                    case events.ResponseReceived() as head, _ if _NOT_FOUND in head.headers:
                        raise rpc_error(StatusCode.UNIMPLEMENTED)
                    case events.ResponseReceived(stream_ended=None), _:
                        if wait:
                            await wait()
                        self._allow(_WINDOW_BYTES, stream)
                    case events.ResponseReceived() | events.TrailersReceived() as end, _:
                        reply.validate({str(name): str(value) for name, value in end.headers})
                        return reply
                    case events.StreamReset() | events.StreamEnded() | None, _:
                        raise hang_up_error()
        finally:
            del self._inboxes[stream]
            with suppress(H2Error):  # Raised if the call has ended, and so needs no cancelling.
                self.reset_stream(stream, ErrorCodes.CANCEL)
            self._flush()

    async def aclose(self) -> None:
        self._writer.transport.abort()
        await self._receiving

    def _send_request(self, stream: int, path: str, request: bytes) -> int:
        """Send a call's request, and return the monotonic time just before it left."""
        headers = {":method": "POST", ":scheme": "http", ":authority": str(self._address)}
        headers |= {":path": path, "content-type": "application/grpc", "te": "trailers"}
        self.send_headers(stream, list(headers.items()))
        message, room = b"\0" + len(request).to_bytes(4) + request, self.max_outbound_frame_size
        for start in range(0, len(message), room):
            self.send_data(stream, message[start : start + room], start + room >= len(message))
        sent_ns = time.monotonic_ns()
        self._flush()
        return sent_ns

    def _allow(self, size_bytes: int, stream: int | None = None) -> None:
        """Let the server send so much more on one stream, or else on the whole connection."""
        with suppress(H2Error, KeyError, ValueError):  # The stream has ended, or nothing is due.
            self.increment_flow_control_window(size_bytes, stream)
        self._flush()

    def _flush(self) -> None:
        if (data := self.data_to_send()) and not self._writer.is_closing():
            self._writer.write(data)

    async def _receive(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError, H2Error):
            while data := await reader.read(_FRAME_BYTES):
                arrived_ns = time.monotonic_ns()
                for event in self.receive_data(data):
                    if inbox := self._inboxes.get(getattr(event, "stream_id", 0)):
                        inbox.put_nowait((event, arrived_ns))
                self._allow(_WINDOW_BYTES - self.inbound_flow_control_window)
        self._writer.transport.abort()
        self._end_calls_after(0)

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Any], list[events.Event]]:
        """Override h2, which would read no more. A closing server finishes the calls it took."""
        self._end_calls_after(frame.last_stream_id)
        return [], []

    def _end_calls_after(self, last_stream: int) -> None:
        self.is_closing = True
        for stream, inbox in self._inboxes.items():
            if stream > last_stream:
                inbox.put_nowait((None, 0))
