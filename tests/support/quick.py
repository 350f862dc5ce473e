"""A plugin for `make test-quick`, which fails a test that starts a process or loads a framework."""

import sys

import pytest

_STARTS_A_PROCESS = {"os.exec", "os.fork", "os.posix_spawn", "os.system", "subprocess.Popen"}
_FRAMEWORKS = {"jax", "tensorflow", "torch", "xprof"}


def pytest_configure():
    sys.addaudithook(_refuse)


def _refuse(event, arguments):
    if event in _STARTS_A_PROCESS:
        pytest.fail(f"a quick test started a process ({arguments}); move it to tests/system")
    # multiprocessing's "spawn" raises no audit event of its own.
    if event == "import" and arguments[0] in (*_FRAMEWORKS, "multiprocessing.popen_spawn_posix"):
        pytest.fail(f"a quick test imported {arguments[0]}; move it to tests/system")
