"""Starting xbaton commands by forking a process that has already imported them.

Importing is nine tenths of what a short command costs. A forked command is still a real process and
a child of the test, so it can be signalled, frozen, killed and waited for like any other.
"""

import atexit
import ctypes
import gc
import json
import os
import pkgutil
import re
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from itertools import takewhile
from pathlib import Path

NEW_INTERPRETER = {"TESTS_NEW_INTERPRETER": "1"}
"""Add this to the environment of a command if the test is about what it imports, or when."""

_COMMANDS = ("agent", "capture", "doctor", "gather", "inspect", "serve")
_PRELOADED = ("xbaton._cli", "xbaton._daemon", "xbaton._engine", "xbaton_agent._serving")
_NSENTER_WORD = re.compile(r".*/nsenter|--(user|mount|net)=.*|--wd=.*|--preserve-credentials")
_PR_SET_CHILD_SUBREAPER = 36
_forking = threading.Lock()


def can_fork(command, extra_env):
    """Other variables, such as LD_PRELOAD, may be read only as a program starts."""
    _, words = _split_off_nsenter(command)
    return (
        Path(words[0]).name == "xbaton"
        and words[1] in _COMMANDS
        and all(
            name.startswith(("XBATON_", "AWS_")) or name == "PYTHONPATH" for name in extra_env or ()
        )
    )


def _split_off_nsenter(command):
    """Return the namespace files that leading `nsenter` launchers name, and the other words."""
    launcher = list(takewhile(_NSENTER_WORD.fullmatch, command))
    namespaces = [word.partition("=")[2] for word in launcher if "=/proc/" in word]
    return namespaces, command[len(launcher) :]


class ForkedProcess(ExitStack):
    """The parts of Popen that tests use. Its standard input and output are text pipes."""

    def __init__(self, command, *, stderr, env, cwd):
        super().__init__()
        self.args, self.returncode = command, None
        (child_in, own_in), (own_out, child_out) = os.pipe(), os.pipe()
        request = json.dumps([*_split_off_nsenter(command), env, str(cwd)]).encode()
        with _forking:
            server = _fork_server()
            _adopt_orphans(True)  # The server forks twice, which leaves the command to us.
            try:
                socket.send_fds(server, [request], [child_in, child_out, stderr.fileno()])
                self.pid = int(server.recv(32))
            finally:
                _adopt_orphans(False)
                os.close(child_in)
                os.close(child_out)
        self.callback(self.wait)
        self.stdin = self.enter_context(os.fdopen(own_in, "w"))
        self.stdout = self.enter_context(os.fdopen(own_out))

    def poll(self):
        return self._collect(os.WNOHANG)

    def wait(self, timeout=None):
        deadline = time.monotonic() + (timeout or 0)
        while self._collect(os.WNOHANG if timeout else 0) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def communicate(self):
        self.stdin.close()
        output = self.stdout.read()
        self.wait()
        return output, None

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _collect(self, flags):
        if self.returncode is None and (ended := os.waitpid(self.pid, flags))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode


def _adopt_orphans(is_on):
    assert not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(is_on), 0, 0, 0)


@cache
def _fork_server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            env={**os.environ, "GRPC_VERBOSITY": "NONE"},
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    assert ours.recv(32) == b"ready"
    return ours


def _preload():
    for package in map(import_module, _PRELOADED):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if ".migrations" not in module.name:
                with suppress(ImportError):  # It needs an extra that is not installed.
                    import_module(module.name)
    gc.freeze()


def _serve():
    """Return only in a forked process, with its request and its standard streams."""
    with socket.socket(fileno=os.dup(0)) as tests:
        tests.send(b"ready")
        while (received := socket.recv_fds(tests, 1 << 20, 3))[0]:
            request, streams, *_ = received
            reader, writer = os.pipe()
            if not (middle := os.fork()):
                if pid := os.fork():
                    os.write(writer, b"%d" % pid)
                    os._exit(0)
                os.close(reader)
                os.close(writer)
                return json.loads(request), streams
            os.waitpid(middle, 0)
            tests.send(os.read(reader, 32))
            for descriptor in reader, writer, *streams:
                os.close(descriptor)
    sys.exit()


def _become_command(request, streams):
    namespaces, sys.argv[:], env, cwd = request
    for descriptor in [os.open(path, os.O_RDONLY) for path in namespaces]:
        assert not ctypes.CDLL(None).setns(descriptor, 0)
        os.close(descriptor)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    folders = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    if custom := [path for each in folders if (path := Path(each, "sitecustomize.py")).exists()]:
        exec(custom[0].read_text(), {"__name__": "sitecustomize", "__file__": str(custom[0])})
    runpy.run_module("xbaton", run_name="__main__")


if __name__ == "__main__":
    _preload()
    _become_command(*_serve())
