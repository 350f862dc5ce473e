"""Running a command in the test's own process, which saves starting Python for each."""

import asyncio
import os
import signal
import threading
from contextlib import ExitStack, chdir
from subprocess import CompletedProcess

from click.testing import CliRunner

from xbaton._cli import xbaton as command_line


def can_invoke():
    """A capture handles signals and runs an event loop, so it needs the idle main thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return threading.current_thread() is threading.main_thread()
    return False


def invoke(*arguments, env=None, cwd=None, stdin=None):
    """Return what `processes.xbaton` would. An exception that escapes the command is raised."""
    words = list(map(str, arguments))
    inherited = {name: None for name in os.environ if name.startswith("XBATON_")}
    with chdir(cwd or os.curdir), ExitStack() as restore:
        # A command may leave a signal ignored, and the tests' later children would inherit that.
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                restore.callback(signal.signal, number, signal.getsignal(number))
        result = CliRunner().invoke(
            command_line,
            words,
            input=stdin,
            env=inherited | (env or {}),
            catch_exceptions=False,
            prog_name="xbaton",
        )
    return CompletedProcess(words, result.exit_code, result.stdout, result.stderr)
