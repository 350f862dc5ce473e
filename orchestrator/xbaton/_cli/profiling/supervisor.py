"""Running a job beside its watcher, so that its signals and its exit status stay its own.

`xbaton run` simply becomes the job. `xbaton profile` cannot: the shell would show its prompt before
a death had been explained. So this process stays as the parent of both, and does nothing but wait
and pass signals on. The job runs on whatever becomes of the watcher.
"""

import ctypes
import os
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NoReturn

from xbaton._cli.exits import Exit, say
from xbaton._cli.profiling.bystander import Bystander
from xbaton._cli.profiling.job import become

_ENDING = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP}
_PASSED_ON = {*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_PR_SET_PDEATHSIG = 1


def supervise(
    command: Sequence[str], environment: Mapping[str, str], watch: Callable[[socket.socket], None]
) -> int:
    """Return the job's exit status, which is negative for a signal.

    `watch` runs in a child process, and sends a byte on its socket when the job may start. If it
    exits first, the job is not started. It receives an empty line for each signal that asks the job
    to end, and last a line with the job's exit status.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit statuses are lost.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    ours, theirs = socket.socketpair()
    watcher = _fork(partial(_be_watcher, watch, theirs, ours))
    theirs.close()
    with ours:
        if not ours.recv(1):
            return _exit_status(watcher) or Exit.FAILED
        if early := signal.sigtimedwait(_ENDING - _ignored(), 0):
            status = -early.si_signo
        else:
            with closing(Bystander(_PASSED_ON)) as bystander:
                job = _fork(partial(_be_job, command, environment, mask))
                status = _wait_for_job(job, bystander, ours)
        _tell(ours, str(status))
        _wait_for_watcher(watcher)
    return status


def exit_as(status: int) -> NoReturn:
    """End as the job did. A shell stops a loop only for a command that SIGINT has killed."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    # The first process of a container outlives a signal of its own.
    raise SystemExit(128 - status if status < 0 else status)


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    status: object = Exit.FAILED
    try:
        work()
        status = Exit.COMPLETE
    except SystemExit as request:
        status = request.code
    except BaseException:  # noqa: BLE001  A child must never return into its parent's code.
        traceback.print_exc()
    finally:
        os._exit(status if isinstance(status, int) else Exit.FAILED)


def _be_watcher(
    watch: Callable[[socket.socket], None], line: socket.socket, parents_end: socket.socket
) -> None:
    parents_end.close()
    for number in _PASSED_ON:  # These are for the job, also when the whole group gets them.
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    watch(line)


def _be_job(
    command: Sequence[str], environment: Mapping[str, str], mask: set[int | signal.Signals]
) -> None:
    # SIGKILL is the one signal that cannot be passed on, so the kernel is asked to.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    become(command, environment)


def _wait_for_job(pid: int, bystander: Bystander, line: socket.socket) -> int:
    while (status := _exit_status(pid, os.WNOHANG)) is None:
        if (number := signal.sigwait(_AWAITED)) == signal.SIGCHLD:
            continue
        if number in _ENDING - _ignored():
            _tell(line, "")
        # Some commands, such as `timeout`, leave the group.
        if not (bystander.also_got(number) and os.getpgid(pid) == os.getpgrp()):
            os.kill(pid, number)
    return status


def _tell(line: socket.socket, text: str) -> None:
    with suppress(OSError):  # The job must not depend on its watcher.
        line.send(f"{text}\n".encode(), socket.MSG_DONTWAIT)


def _wait_for_watcher(pid: int) -> None:
    """Let the watcher finish, unless somebody tells us to end."""
    while signal.sigtimedwait(_ENDING, 0):  # These were for the job; `timeout` sends two.
        pass
    while (status := _exit_status(pid, os.WNOHANG)) is None:
        if signal.sigwait(_AWAITED) in _ENDING - _ignored():
            os.kill(pid, signal.SIGKILL)
            _exit_status(pid)
            return
    if status < 0:
        say("xbaton", f"its watcher was killed by {signal.Signals(-status).name}; the job ran on")


def _exit_status(pid: int, options: int = 0) -> int | None:
    ended, status = os.waitpid(pid, options)
    return os.waitstatus_to_exitcode(status) if ended else None


def _ignored() -> set[signal.Signals]:
    """Those that we inherited as ignored, such as SIGHUP under nohup."""
    return {number for number in _ENDING if signal.getsignal(number) is signal.SIG_IGN}
