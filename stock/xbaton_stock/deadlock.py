"""Refusing a capture that would deadlock the job behind a JAX 0.7.2 to 0.8.3 profiler server.

With a `host_tracer_level`, XLA imports a TensorFlow module as it starts and as it stops. In these
releases a failed import makes pybind11 remember the server thread's Python state, which is then
freed. At the stop pybind11 takes Python's lock under that stale state, on a thread that already
holds the lock, and the whole process waits for ever. No request that traces the host avoids that.

A server does not tell whether TensorFlow is installed beside it, but its methods tell its age.
Older releases than these cannot send a trace at all, and are refused for that.
"""

import os

import grpc

from xbaton_core.rpc.channels import GONE, call_bytes
from xbaton_core.status import CaptureError, Status
from xbaton_protos.profiler_pb2 import ProfileOptions

OVERRIDE_VARIABLE = "XBATON_JAX_HAS_TENSORFLOW"

# XLA's own answer to Monitor. Other implementations of the protocol do not have this fault.
_XLA_UNIMPLEMENTED = "unimplemented."
# A server that has a method refuses this without running the method.
_UNPARSABLE = b"\xff"
_REFUSAL = (
    "not captured, as it looks like the profiler server of JAX 0.7.2 to 0.8.3, which deadlocks "
    "its job for good unless TensorFlow is installed there; start the job with `xbaton run`, or "
    f"upgrade to JAX 0.9. If the job can import tensorflow, set {OVERRIDE_VARIABLE}=1 for "
    "whichever calls the server: its agent, or else the coordinator"
)


async def may_deadlock(channel: grpc.aio.Channel, service: str, timeout_s: float) -> bool:
    """Tell such a server by two calls that do nothing. Raise AioRpcError if it does not answer."""

    async def unimplemented(method: str, request: bytes) -> str | None:
        """Return what the server says, if it does not implement the method."""
        try:
            await call_bytes(channel, f"/{service}/{method}", request, timeout_s)
        except grpc.aio.AioRpcError as error:
            if error.code() in GONE:
                raise
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                return error.details() or ""
        return None

    # GetSnapshot came with JAX 0.9.0, as did the fix.
    if await unimplemented("GetSnapshot", _UNPARSABLE) is None:
        return False
    return await unimplemented("Monitor", b"") == _XLA_UNIMPLEMENTED


def refuse_deadlock(options: ProfileOptions) -> None:
    """Raise CaptureError unless these options are safe for a server that may deadlock."""
    if options.host_tracer_level and os.environ.get(OVERRIDE_VARIABLE) != "1":
        raise CaptureError(Status.FAILED, _REFUSAL)
