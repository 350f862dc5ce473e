"""Refusing a capture that would deadlock the job behind a JAX 0.7.2 to 0.8.3 profiler server.

With a `host_tracer_level`, XLA imports a TensorFlow module as it starts and as it stops. In these
releases a failed import makes pybind11 remember the server thread's Python state, which is then
freed. At the stop pybind11 takes Python's lock under that stale state, on a thread that already
holds the lock, and the whole process waits for ever. No request that traces the host avoids that.

A server does not reveal whether TensorFlow is installed, but its methods reveal its age: see
`StockProfiler.may_deadlock`. Still older releases cannot send a trace, and are refused for that.
"""

import os

from xbaton_core.problems import Code
from xbaton_core.status import failure
from xbaton_protos.profiler_pb2 import ProfileOptions

OVERRIDE_VARIABLE = "XBATON_JAX_HAS_TENSORFLOW"


def refuse_deadlock(options: ProfileOptions) -> None:
    """Raise CaptureError unless these options are safe for a server that may deadlock."""
    if options.host_tracer_level and os.environ.get(OVERRIDE_VARIABLE) != "1":
        raise failure(Code.WOULD_DEADLOCK, variable=OVERRIDE_VARIABLE)
