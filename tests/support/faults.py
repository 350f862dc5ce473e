"""Stand-ins that misbehave on request."""

import json
import random
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc

from tests.support.paths import ROOT
from tests.support.traces import add_environment, make_trace
from xbaton_core.rpc import agent_protocol
from xbaton_core.rpc.methods import Method
from xbaton_protos.profiler_pb2 import ProfileRequest, ProfileResponse, TerminateRequest
from xbaton_protos.xplane_pb2 import XSpace

AGENT_METHODS = {m.name: m for m in vars(agent_protocol).values() if isinstance(m, Method)}


class FakeProfiler:
    """A stock profiler server whose export can be held back and whose trace can be altered."""

    def __init__(self, *, host="fake", listen="127.0.0.1:0", hold=False, alter=None, **trace):
        self.offset_ns = 0
        self.requests = []
        self.recording = threading.Event()
        self.release = threading.Event()
        if not hold:
            self.release.set()
        self._host, self._alter, self._trace = host, alter, trace
        self._terminated = set()
        self._closed = False
        methods = {
            "Profile": grpc.unary_unary_rpc_method_handler(self.profile, ProfileRequest.FromString),
            "Monitor": grpc.unary_unary_rpc_method_handler(self.monitor),
            "Terminate": grpc.unary_unary_rpc_method_handler(
                self._terminate, TerminateRequest.FromString
            ),
        }
        handler = grpc.method_handlers_generic_handler("tensorflow.ProfilerService", methods)
        self._server = grpc.server(ThreadPoolExecutor(8), [handler])
        self.address = f"{listen.rpartition(':')[0]}:{self._server.add_insecure_port(listen)}"
        self._server.start()

    def close(self):
        self._closed = True
        self.release.set()
        self._server.stop(0).wait()

    def close_gracefully(self):
        """Refuse new calls, and return once those under way have ended, as an exiting job does."""
        self._server.stop(3600).wait()

    def now_ns(self):
        return time.time_ns() + self.offset_ns

    def profile(self, request, context):
        if not request.opts.duration_ms:
            space = XSpace(hostnames=[self._host])
            add_environment(space, self.now_ns(), self.now_ns())
            return ProfileResponse(
                empty_trace=True, xspace=space.SerializeToString()
            ).SerializeToString()
        self.requests.append(request)
        time.sleep(max(0, request.opts.start_timestamp_ns - self.now_ns()) / 1e9)
        start_ns, ends_at = self.now_ns(), time.monotonic() + request.opts.duration_ms / 1000
        self.recording.set()
        while time.monotonic() < ends_at and context.is_active() and not self._closed:
            if request.session_id in self._terminated:
                break
            time.sleep(0.002)
        length_ns = self.now_ns() - start_ns
        space = make_trace(start_ns, host=self._host, length_ns=length_ns, **self._trace)
        content = (self._alter and self._alter(space)) or space.SerializeToString()
        self.release.wait()
        return ProfileResponse(xspace=content).SerializeToString()

    def monitor(self, request, context):
        return b""

    def _terminate(self, request, context):
        self._terminated.add(request.session_id)
        return b""


def fake_profiler_process(cluster, *modes):
    """Start a FakeProfiler that can be killed, frozen, or put in another network namespace.

    In the mode "large" it sends 8 MB. In "freezing" it stops itself at its first export.
    """
    from tests.support.processes import Job  # The new process need not import all that.

    command = [sys.executable, "-m", __name__, *modes]
    return cluster.start(Job, command, {"PYTHONPATH": str(ROOT)})


class Meddler(grpc.GenericRpcHandler):
    """A relay to a real agent that passes the replies of some methods through `change`.

    `change` gets each call's replies and yields others, as messages or as bytes.
    """

    def __init__(self, agent, methods, change):
        self._methods, self._change = methods, change
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 100)]
        self._channel = grpc.insecure_channel(agent.address, options)
        self._server = grpc.server(ThreadPoolExecutor(8), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self):
        self._server.stop(0).wait()
        self._channel.close()

    def service(self, details):
        name = details.method.rpartition("/")[2]

        def relay(requests, context):
            replies = self._channel.stream_stream(details.method)(requests)
            context.add_callback(replies.cancel)
            if name in self._methods:
                replies = self._change(map(AGENT_METHODS[name].reply_type.FromString, replies))
            try:
                for reply in replies:
                    yield reply if isinstance(reply, bytes) else reply.SerializeToString()
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(relay)


class FaultyPath:
    """A TCP relay that once, `after_bytes` into the replies, hangs up or flips a bit."""

    def __init__(self, target, fault, after_bytes):
        host, _, port = target.rpartition(":")
        self._target, self._fault, self._after_bytes = (host, int(port)), fault, after_bytes
        self.reply_bytes = 0
        self.has_struck = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._relay, args=self._listener.accept()[:1], daemon=True
                ).start()

    def _relay(self, near):
        with suppress(OSError), near, socket.create_connection(self._target) as far:
            for end in near, far:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = threading.Thread(
                target=self._pump, args=(near, far, lambda data: data), daemon=True
            )
            requests.start()
            self._pump(far, near, self._tamper)
            requests.join()

    def _pump(self, source, sink, change):
        with suppress(OSError):
            while data := change(source.recv(1 << 16)):
                sink.sendall(data)
        for end in source, sink:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _tamper(self, data):
        self.reply_bytes += len(data)
        if self.has_struck or self.reply_bytes < self._after_bytes or len(data) < 4096:
            return data
        self.has_struck = True
        return b"" if self._fault == "cut" else data[:2000] + bytes([data[2000] ^ 1]) + data[2001:]


class Receiver:
    """A webhook's other end, which first answers with each of `statuses`."""

    def __init__(self, statuses=()):
        self.deliveries = deliveries = []
        statuses = list(statuses)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                deliveries.append((dict(self.headers), body))
                self.send_response(statuses.pop(0) if statuses else 204)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook-secret"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def enlarge(space, events=80):
    """Add 100 kB events that do not compress."""
    generator = random.Random(2)
    for n in range(events):
        event = space.planes[0].lines[0].events.add(metadata_id=1, offset_ps=n)
        event.stats.add(metadata_id=1, bytes_value=generator.randbytes(100_000))


@contextmanager
def late_orders(agent, delay_s):
    """Yield an address that leads to the agent, but holds each order to record back."""

    class Relay(grpc.GenericRpcHandler):
        def service(self, details):
            def relay(requests, _):
                time.sleep(delay_s if details.method.endswith("/Arm") else 0)
                yield from channel.stream_stream(details.method)(requests)

            return grpc.stream_stream_rpc_method_handler(relay)

    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(agent.address, options) as channel, ThreadPoolExecutor(8) as pool:
        server = grpc.server(pool, [Relay()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"127.0.0.1:{port}"
        server.stop(0).wait()


if __name__ == "__main__":
    freezes = ["freezing"] if "freezing" in sys.argv else []

    def alter_served(space):
        if "large" in sys.argv:
            enlarge(space)
        if freezes and freezes.pop():
            signal.raise_signal(signal.SIGSTOP)

    served = FakeProfiler(alter=alter_served)
    print("port", served.address.rpartition(":")[2], flush=True)
    sys.stdin.read()
