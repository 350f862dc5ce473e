"""A job of any kind that the hook can capture. Only `python` and `--count` import xbaton.

In each step it records scopes named `mark N`, where N is CLOCK_MONOTONIC, which all processes
share whatever their wall clocks say. Between steps its main thread runs one line of standard
input, if there is one: "exit", or Python, whose value it prints. That Python can use `job`, and
`hold()`, which a test calls before a capture by steps so that the job cannot miss them.
"""

import argparse
import contextlib
import gc
import os
import queue
import sys
import threading
import time


class Python:
    def __init__(self):
        import xbaton_agent

        self.scope = xbaton_agent.span

    def work(self):
        sum(range(1000))


class Jax:
    def __init__(self):
        import jax

        self.profiler, self.scope = jax.profiler, jax.profiler.TraceAnnotation
        self._square, self._matrix = jax.jit(lambda x: x @ x), jax.numpy.ones((64, 64))

    def work(self):
        self._square(self._matrix).block_until_ready()

    def start_own(self):
        import tempfile

        self._folder = tempfile.TemporaryDirectory()
        self._start(self._folder.name)

    def stop_own(self, work=True):
        """Return whether the job's own trace holds its work."""
        from pathlib import Path

        with self.scope("own work"):
            if work:
                self.work()
        self._stop()
        with self._folder as folder:
            paths = filter(Path.is_file, Path(folder).rglob("*"))
            return any(b"own work" in path.read_bytes() for path in paths)

    def _start(self, folder):
        self.profiler.start_trace(folder)

    def _stop(self):
        self.profiler.stop_trace()


class TensorFlow(Jax):
    def __init__(self):
        import tensorflow as tf

        self.profiler = tf.profiler.experimental
        self.scope, self._start, self._stop = (
            self.profiler.Trace,
            self.profiler.start,
            self.profiler.stop,
        )
        self._square, self._matrix = tf.function(lambda x: x @ x), tf.ones((64, 64))

    def work(self):
        self._square(self._matrix).numpy()


class PyTorch(Jax):
    def __init__(self):
        import torch

        self._threads = []
        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.torch, self.scope, self.losses = torch, torch.profiler.record_function, []
        layers = torch.nn.Linear(32, 32), torch.nn.Dropout(), torch.nn.Linear(32, 1)
        self.model = torch.nn.Sequential(*layers)
        if "RANK" in os.environ:
            torch.distributed.init_process_group("gloo")
            self.model = torch.nn.parallel.DistributedDataParallel(self.model)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01)

    def work(self):
        self.optimizer.zero_grad()
        loss = (self.model(self.torch.randn(16, 32)) - 1).square().mean()
        loss.backward()
        self.optimizer.step()
        self.losses.append(loss.item())

    def add_threads(self, count, pause_s=0.01):
        """They run ops of their own, and draw no random numbers."""
        self.serving, self._dismissed = threading.Event(), threading.Event()

        def serve():
            matrix = self.torch.ones(32, 32)
            while not (EXITING.wait(pause_s) or self._dismissed.is_set()):
                is_awaited = not self.serving.is_set()
                with self.scope("request"):
                    (matrix @ matrix).relu().sum()
                if is_awaited:
                    self.serving.set()

        self._threads = [threading.Thread(target=serve) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def end_threads(self):
        self._dismissed.set()
        for thread in self._threads:
            thread.join()

    def _start(self, folder):
        self._own, self._path = self.torch.profiler.profile(), f"{folder}/own.json"
        self._own.start()

    def _stop(self):
        self._own.stop()
        self._own.export_chrome_trace(self._path)


class PyTorchInference(PyTorch):
    def __init__(self):
        super().__init__()
        self.add_threads(1)

    def work(self):
        with self.torch.no_grad():
            self.model(self.torch.ones(16, 32))


KINDS = {
    "python": Python,
    "jax": Jax,
    "tensorflow": TensorFlow,
    "pytorch": PyTorch,
    "pytorch-inference": PyTorchInference,
}
EXITING = threading.Event()


@contextlib.contextmanager
def quick_start():
    """Load a framework without collecting garbage, and keep it out of all later collections."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads spin as NumPy loads.
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def arguments_at(failpoint):
    """Return a queue that gets the argument of one of the hook's failpoints, each time."""
    arguments = queue.SimpleQueue()

    def listen(event, values):
        if event == "xbaton.failpoint" and values[0] == failpoint:
            arguments.put(values[1])

    sys.addaudithook(listen)
    return arguments


def wait_for_start(orders):
    """Return the next order to record, once its start has passed."""
    order = orders.get()
    time.sleep(max(0, order["start_ns"] - time.time_ns()) / 1e9 + 0.01)
    return order


class Commands:
    """The lines of standard input. The process ends when that closes."""

    def __init__(self, **names):
        modules = {"threading": threading, "time": time, "os": os, "sys": sys}
        self.names = {"hold": self._hold, **modules, **names}
        self._lines, self._holds = queue.SimpleQueue(), []
        if os.environ.get("LOCAL_RANK") is None:
            threading.Thread(target=self._read, daemon=True).start()

    def run_one(self):
        """Run the next command if there is one. Return False if it is "exit"."""
        if self._lines.empty():
            return True
        if (command := self._lines.get()) == "exit":
            return False
        try:
            value = eval(command, self.names)
        except Exception as error:  # noqa: BLE001
            value = error
        print(repr(value), flush=True)
        while self._holds:
            orders, path = self._holds.pop()
            wait_for_start(orders)
            while path and not os.access(path, os.F_OK):
                time.sleep(0.01)
        return True

    def _hold(self, until_exists=None):
        """Make no step until the next capture's start has passed, and this file exists."""
        self._holds.append((arguments_at("hook.armed"), until_exists))

    def _read(self):
        # Not through sys.stdin, whose lock a thread must not hold at exit.
        with os.fdopen(os.dup(0)) as lines:
            for line in lines:
                self._lines.put(line.strip())
        os._exit(0)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--count", action="store_true", help="Call xbaton_agent.step().")
    parser.add_argument("--pause-ms", type=float, default=10)
    parser.add_argument("--loaders", choices=["fork", "spawn"])
    arguments = parser.parse_args()
    with quick_start():
        job = KINDS[arguments.kind]()
    commands = Commands(job=job)
    if arguments.loaders:
        data = job.torch.utils.data
        batches = data.DataLoader(
            data.TensorDataset(job.torch.ones(10**6, 1)),
            num_workers=1,
            multiprocessing_context=arguments.loaders,
        )
        commands.names["batches"] = iter(batches)
    for step in range(10**9):
        time.sleep(arguments.pause_ms / 1000)
        if arguments.loaders:
            next(commands.names["batches"])
        job.work()
        for _ in range(3):
            with job.scope(f"mark {time.monotonic_ns()}"):
                pass
        if arguments.count:
            __import__("xbaton_agent").step()
        if step == 3:
            os.write(1, b"ready\n")
        if not commands.run_one():
            break
    EXITING.set()


if __name__ == "__main__":
    main()
