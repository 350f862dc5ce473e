"""Signalling the programs that the agent runs."""

import os
import signal
import subprocess

from xbaton_core.tasks import signal_group


def test_a_child_that_has_just_exited_is_left_for_asyncio_to_reap():
    # Otherwise a py-spy that ends with its job counts as failed, and its samples are lost.
    with subprocess.Popen(["true"], start_new_session=True) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        signal_group(child, signal.SIGINT)
        assert os.waitpid(child.pid, 0) == (child.pid, 0)
    signal_group(child)  # One that is gone is no error.


def test_a_running_child_is_killed():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as child:
        signal_group(child)
    assert child.returncode == -signal.SIGKILL
