"""For `make test-quick`: fails any test that starts a process or loads a framework."""

import multiprocessing.process
import os
import subprocess
import sys

import pytest

_FRAMEWORKS = ("jax", "tensorflow", "torch", "xprof")


def pytest_configure():
    sys.modules.update(dict.fromkeys(_FRAMEWORKS))  # Importing one now raises ImportError.
    subprocess.Popen.__init__ = multiprocessing.process.BaseProcess.start = _refuse
    os.fork = os.posix_spawn = os.system = _refuse


def _refuse(*arguments, **_):
    pytest.fail(f"a quick test started a process ({arguments[1:]}); move it to tests/system")
