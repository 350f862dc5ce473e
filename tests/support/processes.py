"""Real processes: the installed command, agents and jobs."""

import atexit
import glob
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

import grpc
import psutil
import yaml

from tests.support.cli import can_invoke, invoke
from tests.support.failpoints import NORMAL_PRIORITY, preloading
from tests.support.forking import ForkedProcess, can_fork
from tests.support.waiting import PATIENCE_S, children, wait_for
from xbaton_protos.agent_pb2 import PrepareReply, PrepareRequest
from xbaton_protos.profiler_pb2 import ProfileOptions, ProfileRequest

XBATON = str(Path(sys.executable).with_name("xbaton"))
HERE = Path(__file__).parent
WORKERS = ("python", "jax", "tensorflow", "pytorch", "pytorch-inference")


def environment(extra=None):
    clean = {key: value for key, value in os.environ.items() if not key.startswith("XBATON_")}
    return {**clean, "JAX_PLATFORMS": "cpu", **(extra or {})}


def _is_a_test():
    """Benchmarks share this module, and must measure commands as users start them."""
    return "PYTEST_CURRENT_TEST" in os.environ


def xbaton(*arguments, env=None, cwd=None):
    done = subprocess.run(
        [XBATON, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment(env),
        cwd=cwd,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def free_address():
    """It refuses connections until a server is given it, and no other socket gets it by chance."""
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def is_listening(address):
    host, _, port = address.rpartition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def build_skewclock(folder):
    library = folder / "skewclock.so"
    source = HERE / "skewclock.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


def skewed(library, offset_ns, ppm=0):
    """The environment of one host whose clock is wrong."""
    values = {"SKEW_NS": offset_ns, "SKEW_PPM": ppm, "SKEW_EPOCH_NS": time.time_ns()}
    return {"LD_PRELOAD": str(library), **{key: str(value) for key, value in values.items()}}


@dataclass
class Result:
    status: int
    manifest: dict
    root: Path
    stderr: str

    @property
    def hosts(self):
        return self.manifest["hosts"]

    @property
    def statuses(self):
        return [host["status"] for host in self.hosts]

    @property
    def merged(self):
        (path,) = self.manifest["merged"]
        return self.root / path

    @property
    def sources(self):
        return [source for host in self.hosts for source in host["sources"]]

    @property
    def files(self):
        return [self.root / source["file"] for source in self.sources if source["file"]]


class Child:
    should_stay = True
    """Whether an exit with an error ends every wait. A test that expects one says so here."""

    def __init__(self, process, log):
        self.process = process
        self.log = log

    def next_line(self):
        line = self.process.stdout.readline()
        assert line, f"the process exited:\n{self.log.read_text()[-4000:]}"
        return line.strip()


class Job(Child):
    _address = None

    @property
    def address(self):
        self._address = self._address or f"127.0.0.1:{self.next_line().split()[-1]}"
        return self._address

    def tell(self, command):
        assert self.address
        print(command, file=self.process.stdin, flush=True)
        return self.next_line()

    def is_recording(self):
        """Takes the profiler's lock for a moment if it is free, so ask only after a start."""
        request = ProfileRequest(opts=ProfileOptions(version=1), emit_xspace=True)
        with grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
            try:
                channel.unary_unary("/tensorflow.ProfilerService/Profile")(
                    request.SerializeToString()
                )
            except grpc.RpcError as error:
                if "session active" in error.details():
                    return True
                raise
        return False


class Worker(Child):
    """See worker.py."""

    def tell(self, command):
        print(command, file=self.process.stdin, flush=True)
        return self.next_line()

    def wait_until_ready(self):
        assert self.next_line() == "ready"
        return self

    def exit(self):
        print("exit", file=self.process.stdin, flush=True)
        return self.process.wait()


class Agent(Child):
    address: str
    spool: Path
    socket: Path

    def sources(self):
        with grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
            request = PrepareRequest(identify_only=True).SerializeToString()
            reply = channel.unary_unary("/xbaton.agent.Agent/Prepare")(request)
        return PrepareReply.FromString(reply).sources

    def wait_for_sources(self, count=1):
        """One with a status stands for a job that is missing."""
        wait_for(lambda: sum(not source.status for source in self.sources()) >= count, needs=self)

    def spooled(self):
        return glob.glob("*/*.trace", root_dir=self.spool)  # noqa: PTH207  Path.glob raises on a race.


@dataclass
class Reply:
    status: int
    headers: dict
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


class Daemon(Child):
    url: str
    config: Path
    data: Path

    def http(self, method, path, body=None, headers=None):
        path = path if path.startswith("/") else f"/api/v1/{path}"
        content = json.dumps(body).encode() if isinstance(body, dict | list) else body
        address = self.url.partition("//")[2]
        with closing(HTTPConnection(address, timeout=PATIENCE_S)) as connection:
            connection.request(
                method, path, content, {"Content-Type": "application/json", **(headers or {})}
            )
            response = connection.getresponse()
            return Reply(response.status, dict(response.headers), response.read())

    def get(self, path):
        reply = self.http("GET", path)
        assert reply.status == 200, reply.content
        return reply.json

    def start(self, duration_ms=300, **body):
        options = {"duration_ms": duration_ms, **body.pop("profiler_options", {})}
        hosts = {} if "service_addresses" in body else {"group": "train"}
        reply = self.http("POST", "sessions", {**hosts, "profiler_options": options, **body})
        assert reply.status == 202, reply.content
        return reply.json["id"]

    def wait(self, session_id):
        events = self.http("GET", f"sessions/{session_id}/events").content
        return json.loads(events.rpartition(b"event: end\ndata: ")[2])

    def wait_until_saved_as_armed(self):
        """Listings may learn of the start a moment after the hosts have."""
        wait_for(lambda: self.get("sessions?state=running")["sessions"], needs=self)

    def capture(self, *arguments, **body):
        return self.wait(self.start(*arguments, **body))

    def metric(self, name):
        lines = self.http("GET", "/metrics").content.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def logged(self, event):
        lines = self.log.read_text().rpartition("\n")[0].splitlines()
        return [entry for entry in map(json.loads, lines) if event in entry["event"]]

    def kill(self):
        self.process.kill()
        self.process.wait()


def group_of(*hosts):
    """The part of a configuration that makes these hosts the group `train`."""
    addresses = [getattr(host, "address", host) for host in hosts]
    return {"groups": {"train": {"service_addresses": addresses}}}


class Capture(Child):
    should_stay = False
    root: Path

    def wait_until_it_says(self, text):
        wait_for(lambda: text in self.log.read_text(), needs=self)

    def result(self):
        output = self.process.communicate()[0]
        errors = self.log.read_text()
        assert "Traceback" not in errors, errors
        assert output, errors
        return Result(self.process.returncode, json.loads(output), self.root, errors)


class Cluster(ExitStack):
    """Starts processes, and kills them on exit."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.out = folder / "out"
        self.out_from_outside = None
        """Where the test finds `out`, if the processes see other mounts."""
        self._numbers = count()
        self._launcher = []

    @contextmanager
    def through(self, *launcher):
        """Meanwhile, start each process with these words before its command."""
        before, self._launcher = self._launcher, [*self._launcher, *launcher]
        try:
            yield
        finally:
            self._launcher = before

    def job(self, *flags, framework="jax", env=None, python=sys.executable):
        return self.start(Job, [python, HERE / "job.py", framework, *flags], env)

    def run(self, *command, socket, env=None):
        """Start a command under `xbaton run`. A bare name is one of the kinds in worker.py."""
        if command[0] in WORKERS:
            command = (sys.executable, HERE / "worker.py", *command)
        launcher = XBATON, "run", "--quiet", "--socket", socket, "--"
        return self.start(Worker, [*launcher, *command], env)

    def unhooked(self, *arguments):
        return self.start(Worker, [sys.executable, HERE / "worker.py", *arguments], None)

    def new_socket(self):
        """Not in the test's own folder, whose path can be too long for a socket."""
        return Path(self.enter_context(tempfile.TemporaryDirectory())) / "agent.sock"

    def agent(
        self,
        *targets,
        name="host",
        flags=(),
        listen="127.0.0.1:0",
        spool=None,
        socket=None,
        env=None,
    ):
        spool = spool or self.folder / f"spool-{next(self._numbers)}"
        socket = socket or self.new_socket()
        command = [XBATON, "agent", "--listen", listen, "--name", name, "--spool", spool, *flags]
        command += ["--socket", socket]
        command += [f"--target={getattr(target, 'address', target)}" for target in targets]
        agent = self.start(Agent, command, env)
        agent.address, agent.spool, agent.socket = agent.next_line().split()[-1], spool, socket
        return agent

    def daemon(self, config=None, env=None):
        """Start `xbaton serve` with this configuration, or with the file as it is."""
        path = self.folder / "xbaton.yaml"
        if config is not None:
            path.write_text(yaml.safe_dump({"listen": "127.0.0.1:0", **config}))
        if _is_a_test():
            env = preloading(self.folder, NORMAL_PRIORITY) | (env or {})
        daemon = self.start(Daemon, [XBATON, "serve", "--config", path], env)
        daemon.url, daemon.config, daemon.data = (
            daemon.next_line().split()[-1],
            path,
            self.folder / "data",
        )
        return daemon

    def xprof(self, logdir):
        """Start XProf's server, and return its URL."""
        web, worker = free_address(), free_address()
        ports = [f"--port={web.split(':')[1]}", f"--grpc_port={worker.split(':')[1]}"]
        server = self.start(
            Child, [Path(XBATON).with_name("xprof"), "--logdir", logdir, *ports], None
        )
        wait_for(lambda: is_listening(web), needs=server)
        return f"http://{web}"

    def start_capture(self, *arguments, duration="400ms", env=None):
        """Start `xbaton capture` as a process. A host stands for its address."""
        return self._start_session(self._capture_words(arguments, duration), env)

    def capture(self, *arguments, duration="400ms", env=None):
        return self._run_session(self._capture_words(arguments, duration), env)

    def gather(self, *flags):
        return self._run_session(["gather", self.out, *flags], None)

    def _capture_words(self, arguments, duration):
        words = [getattr(argument, "address", argument) for argument in arguments]
        words += ["--duration", duration] if duration else []
        return ["capture", *words, "--out", self.out]

    def _run_session(self, words, env):
        """Run it in this process, unless it needs an environment or a launcher of its own."""
        if env is not None or self._launcher or not (_is_a_test() and can_invoke()):
            return self._start_session(words, env).result()
        done = invoke(*words, "--json", cwd=self.folder)
        assert done.stdout, done.stderr
        return Result(done.returncode, json.loads(done.stdout), self.out, done.stderr)

    def _start_session(self, words, env):
        capture = self.start(Capture, [XBATON, *words, "--json"], env)
        capture.root = self.out_from_outside or self.out
        return capture

    def start(self, kind, command, env):
        log = self.folder / f"{kind.__name__.lower()}-{next(self._numbers)}.log"
        with log.open("w") as errors:
            words = list(map(str, [*self._launcher, *command]))
            common = {"stderr": errors, "env": environment(env), "cwd": self.folder}
            if kind is not Child and _is_a_test() and can_fork(words, env):
                process = ForkedProcess(words, **common)
            else:
                output = errors if kind is Child else subprocess.PIPE
                process = subprocess.Popen(
                    words, stdin=subprocess.PIPE, stdout=output, text=True, **common
                )
        self.enter_context(process)
        self.callback(_kill_with_descendants, process)
        children.append(child := kind(process, log))
        self.callback(children.remove, child)
        return child


def _kill_with_descendants(process):
    """A launcher's or a data loader's workers would outlive it."""
    if process.poll() is None:
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for each in descendants:
            with suppress(psutil.NoSuchProcess):
                each.kill()
