"""Playing the agent, to order captures from a hook faster than whole sessions would."""

import json
import os
import socket
import time
from contextlib import ExitStack
from itertools import count

from xbaton import ProfileOptions
from xbaton_agent._sources.hooked import plain_options


class DirectAgent(ExitStack):
    def __init__(self, path):
        super().__init__()
        self._listener = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._listener.bind(str(path))
        self._listener.listen()
        self._peer, self._ids = None, count(1)

    def ask(self, what):
        """Return the reply, which also shows that the hook has read every earlier request."""
        self._send({"do": what, "id": next(self._ids)})
        return self.answer()

    def order(self, duration_ms, steps=range(0), **options):
        request = {
            "do": "record",
            "id": next(self._ids),
            "options": plain_options(ProfileOptions(**options).to_proto()),
            "start_ns": time.time_ns(),
            "duration_ms": duration_ms,
            "first_step": steps.start,
            "steps": len(steps),
            "budget_bytes": 0,
            "stack_samples": True,
        }
        self._send(request)

    def stop(self):
        self._peer.send(b'{"do": "stop", "id": 0}')

    def answer(self):
        """The answer to the last order, with the content of its files."""
        while True:
            packet, descriptors, _, _ = socket.recv_fds(self._peer, 1 << 16, 8)
            assert packet, "the job has died"
            if (answer := json.loads(packet)).get("id"):
                break
        for kind, descriptor in zip(answer.get("files", ()), descriptors, strict=True):
            with os.fdopen(descriptor, "rb") as file:
                answer[kind] = file.read()
        return answer

    def capture(self, duration_ms, **options):
        self.order(duration_ms, **options)
        return self.answer()

    def _send(self, request):
        self._peer = self._peer or self.enter_context(self._listener.accept()[0])
        self._peer.send(json.dumps(request).encode())
