"""The hook's end of the agent's Unix socket."""

from __future__ import annotations

import os
from _socket import (
    AF_UNIX,
    MSG_DONTWAIT,
    MSG_NOSIGNAL,
    SCM_RIGHTS,
    SOCK_SEQPACKET,
    SOL_SOCKET,
    socket,
)
from json import dumps, loads
from sys import byteorder

from xbaton_agent._hook.wire import MAX_PACKET_BYTES, default_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

_TIMEOUT_S = 1


class AgentConnection:
    """Sends and receives JSON packets. Both raise OSError once the agent is gone."""

    def __init__(self, path: str) -> None:
        # Another user could create the default folder in /tmp, and pose as the agent.
        if path == default_socket() and os.lstat(os.path.dirname(path)).st_uid != os.getuid():
            raise PermissionError(path)
        self._socket = socket(AF_UNIX, SOCK_SEQPACKET)
        self._inode = os.fstat(self._socket.fileno()).st_ino
        try:
            self._socket.settimeout(_TIMEOUT_S)
            self._socket.connect(path)
        except OSError:
            self._socket.close()
            raise

    def receive(self) -> dict[str, Any] | None:
        """Return the next request, or None if none came within the timeout."""
        try:
            packet = self._checked().recv(MAX_PACKET_BYTES)
        except OSError as error:
            if error.errno is None:  # Python 3.9 has no TimeoutError for sockets.
                return None
            raise
        if not packet:
            raise ConnectionResetError(0, "the agent hung up")
        return dict(loads(packet))

    def send(self, message: Mapping[str, object], descriptors: Sequence[int] = ()) -> None:
        numbers = b"".join(number.to_bytes(4, byteorder) for number in descriptors)
        rights = [(SOL_SOCKET, SCM_RIGHTS, numbers)] if numbers else []
        self._checked().sendmsg([dumps(message).encode()], rights, MSG_DONTWAIT | MSG_NOSIGNAL)

    def close(self) -> None:
        try:
            self._checked().close()
        except OSError:
            self._socket.detach()

    def _checked(self) -> socket:
        """Return the socket, unless the job has closed its file descriptor and reused it."""
        if os.fstat(self._socket.fileno()).st_ino != self._inode:
            raise ConnectionAbortedError(0, "the job closed the socket")
        return self._socket
