"""Running a call of the Python API in a child process.

The caller may be a notebook's kernel or a training job, and our work is no good guest there. gRPC's
threads do not survive the fork of a data loader. A held GIL would blur the clock probes. The
analysis tunes malloc and the garbage collector, and its workers either fork the caller or import
its main script again. A new interpreter has none of these troubles, and returns its memory as it
ends. It also outlives the caller for long enough to stop a recording and gather it.

The argument is the descriptor of a file that holds the pickled task, and to which the child
appends the pickled result. Standard input stays open for as long as the caller lives. SIGINT means
to the child what it means to a command.
"""

import fcntl
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from xbaton._library.errors import Error

T = TypeVar("T")

# A session stops at the first interrupt, and at the second gives up on what has not arrived.
_PATIENT_INTERRUPTS = 2
_MAX_LOG_CHARS = 4000
# The caller's own values are meant for the job.
_SETTINGS = {"OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE", "PYTHONWARNINGS": "ignore"}


@dataclass(frozen=True, slots=True)
class Outcome(Generic[T]):
    value: T | Error
    interrupt: BaseException | None
    """What a signal handler raised in the caller, such as KeyboardInterrupt. The child was told."""

    def unwrap(self) -> T:
        if self.interrupt:
            raise self.interrupt
        if isinstance(self.value, Error):
            raise self.value
        return self.value


def in_child(task: Callable[[], T]) -> Outcome[T]:
    """Call a task that can be pickled, and wait for the child's end."""
    with ExitStack() as stack:
        try:
            # Files and not pipes: nothing can block, and the caller gets no SIGPIPE.
            exchange, log = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            task_bytes = exchange.write(pickle.dumps(task))
            exchange.seek(0)
            # If the caller has closed a standard stream, the file has taken that one's number.
            stack.callback(os.close, passed := fcntl.fcntl(exchange, fcntl.F_DUPFD_CLOEXEC, 3))
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(passed)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[passed],
                process_group=0,  # So that we alone pass Ctrl-C on, and reach its workers too.
                env=_environment(),
            )
        except OSError as error:
            raise Error(f"xbaton cannot start its child process: {error}") from None
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise Error(f"an argument is not plain data: {error}") from None
        interrupt = _attend(stack.enter_context(child))
        exchange.seek(task_bytes)
        return Outcome(_read_result(exchange, log, child.returncode), interrupt)


def _environment() -> dict[str, str]:
    """Have the child import what the caller would, but not the hook: it is no part of the job."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    own = {os.path.realpath(os.curdir), os.path.dirname(os.path.realpath(script))}  # noqa: PTH120
    folders = [str(entry) for entry in sys.path if entry and not _is_hook(Path(entry))]
    # The caller's own folders go last, or its `queue.py` would be taken for Python's.
    folders.sort(key=lambda folder: os.path.realpath(folder) in own)
    return {**os.environ, **_SETTINGS, "PYTHONPATH": os.pathsep.join(folders)}


def _is_hook(folder: Path) -> bool:
    is_copy = os.path.isdir(folder / "lib/xbaton_agent")  # noqa: PTH112  Path.is_dir can raise.
    return is_copy or folder.match("xbaton_agent/_hook/boot")


def _attend(child: "subprocess.Popen[bytes]") -> BaseException | None:
    """Wait for the child's end, and return the first exception that interrupted the wait."""
    interrupts: list[BaseException] = []
    while child.returncode is None:
        try:
            if interrupts:
                is_patient = len(interrupts) <= _PATIENT_INTERRUPTS
                _signal_group(child.pid, signal.SIGINT if is_patient else signal.SIGKILL)
            child.wait()
        except BaseException as interrupt:  # noqa: BLE001  Any of the caller's signal handlers.
            interrupts.append(interrupt)
    if child.returncode:
        _signal_group(child.pid, signal.SIGKILL)  # Its workers may be left.
    return next(iter(interrupts), None)


def _signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _read_result(exchange: IO[bytes], log: IO[bytes], status: int) -> Any:  # noqa: ANN401
    with suppress(EOFError, pickle.UnpicklingError):
        return pickle.load(exchange)
    if status == -signal.SIGKILL:
        return Error("xbaton's child process was killed, probably for lack of memory")
    log.seek(0)
    said = log.read().decode(errors="replace").strip()[-_MAX_LOG_CHARS:]
    return Error(f"xbaton's child process failed with status {status}:\n{said}".strip())


class _PlainPickler(pickle.Pickler):
    """Turns NumPy's numbers into Python's, so that results hold the types that they declare."""

    def reducer_override(self, obj: Any) -> Any:  # noqa: ANN401
        if (numpy := sys.modules.get("numpy")) and isinstance(obj, numpy.generic):
            return type(obj.item()), (obj.item(),)
        return NotImplemented


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # The calling thread may block it.
    with os.fdopen(int(sys.argv[1]), "r+b") as exchange:
        task = pickle.loads(exchange.read())
        threading.Thread(target=_interrupt_when_orphaned, daemon=True).start()
        try:
            result = task()
        except Error as error:
            result = error
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        _PlainPickler(exchange).dump(result)


def _interrupt_when_orphaned() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    _serve()
    os._exit(0)  # The caller waits for our end, and an orderly one takes long.
