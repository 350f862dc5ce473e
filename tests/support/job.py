"""A real JAX or TensorFlow process with a profiler server.

It records a `mark` whose `true_ns` stat is CLOCK_MONOTONIC, which all processes share whatever
their wall clocks say. Each `tick` begins on a multiple of 100 ms of that clock, plus `--late-ms`.
It obeys "start-own DIR", "stop-own" and "exit" on standard input, and dies when that closes.
To "mark" it records a mark at once.
To "is-recording" JAX answers True or False without taking the profiler's lock.
"""

import argparse
import itertools
import os
import socket
import sys
import threading
import time

TICK_NS = 100_000_000


class Jax:
    def __init__(self):
        import jax

        self.start_server = jax.profiler.start_server
        self.start_own, self.stop_own = jax.profiler.start_trace, jax.profiler.stop_trace
        self.annotate = jax.profiler.TraceAnnotation
        square, matrix = jax.jit(lambda x: x @ x), jax.numpy.ones((64, 64))
        self.work = lambda: square(matrix).block_until_ready()


class TensorFlow:
    def __init__(self):
        import tensorflow as tf

        profiler = tf.profiler.experimental
        self.start_server = profiler.server.start
        self.start_own, self.stop_own = profiler.start, profiler.stop
        self.annotate = profiler.Trace
        square, matrix = tf.function(lambda x: x @ x), tf.ones((64, 64))
        self.work = lambda: square(matrix).numpy()


def obey(framework):
    for line in sys.stdin:
        command, *arguments = line.split()
        if command == "is-recording":
            print(framework.annotate.is_enabled(), flush=True)
            continue
        if command == "mark":
            with framework.annotate("mark", true_ns=time.monotonic_ns()):
                pass
            print("done", flush=True)
            continue
        try:
            {"start-own": framework.start_own, "stop-own": framework.stop_own, "exit": sys.exit}[
                command
            ](*arguments)
            print("done", flush=True)
        except Exception as error:  # noqa: BLE001
            print("refused", repr(error), flush=True)
    os._exit(0)


def train(framework, late_ns):
    for step in itertools.count():
        now_ns = time.monotonic_ns()
        time.sleep((TICK_NS - (now_ns - late_ns) % TICK_NS) / 1e9)
        with framework.annotate("tick", step_num=step, _r=1):
            framework.work()
            for _ in range(5):
                with framework.annotate("mark", true_ns=time.monotonic_ns()):
                    pass


def main():
    # These are beside this file, when it runs as a script.
    from loopback import confine_to_loopback
    from worker import quick_start

    parser = argparse.ArgumentParser()
    parser.add_argument("framework", choices=["jax", "tensorflow"])
    parser.add_argument("--idle", action="store_true")
    parser.add_argument("--late-ms", type=int, default=0)
    arguments = parser.parse_args()
    with quick_start():
        framework = Jax() if arguments.framework == "jax" else TensorFlow()
        framework.work()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    framework.start_server(port)
    confine_to_loopback(port)
    if not arguments.idle:
        late_ns = arguments.late_ms * 10**6
        threading.Thread(target=train, args=(framework, late_ns), daemon=True).start()
    print("port", port, flush=True)
    obey(framework)


if __name__ == "__main__":
    main()
