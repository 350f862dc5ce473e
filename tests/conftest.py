import gc
import os
import signal
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.faults import FakeProfiler
from tests.support.gpus import StandInGpus, build_libraries
from tests.support.paths import find_program
from tests.support.processes import Cluster, build_skewclock
from tests.support.servers import ControlPlane, Minio, Postgres

pytest.register_assert_rewrite("tests.support.loop_checks", "tests.support.training_checks")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Under nohup or `&` some signals are ignored. Children would inherit that, but no handler."""
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    """Keep the garbage collector from scanning every imported module, over and over."""
    gc.freeze()


@pytest.fixture(scope="session")
def program():
    """Find a system program. Without it the test is skipped, or in CI fails."""

    def find(name):
        if not (path := find_program(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def gpu_sample():
    if not (folder := os.environ.get("XBATON_SAMPLES")):
        pytest.skip("XBATON_SAMPLES is not set")
    return Path(folder) / "jax-8-gpus.xplane.pb"


@pytest.fixture(scope="session")
def skewclock(program, tmp_path_factory):
    program("cc")
    return build_skewclock(tmp_path_factory.mktemp("skewclock"))


@pytest.fixture(scope="session")
def nvidia_libraries(program, tmp_path_factory):
    program("cc")
    return build_libraries(tmp_path_factory.mktemp("nvidia"))


@pytest.fixture
def gpus(nvidia_libraries, tmp_path):
    """Two healthy and busy stand-in GPUs, for processes that are started with `gpus.env`."""
    return StandInGpus(nvidia_libraries, tmp_path / "gpus.txt")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def _server(name, start):
    def run(program, tmp_path_factory):
        with Cluster(tmp_path_factory.mktemp(name)) as cluster:
            yield start(cluster, program)

    return pytest.fixture(run, scope="module")


minio = _server("minio", Minio)
postgres = _server("postgres", Postgres)
control_plane = _server("kubernetes", ControlPlane.start)


@pytest.fixture(scope="session")
def _jax_processes(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("jobs")) as cluster:
        yield [cluster.job() for _ in range(3)]


@pytest.fixture
def jobs(_jax_processes):
    """Three working JAX processes. Whatever a test did, they must be alive and not recording."""
    yield _jax_processes
    for job in _jax_processes:
        assert not job.is_recording()


@pytest.fixture
def fake(cluster):
    return lambda kind=FakeProfiler, **faults: cluster.enter_context(closing(kind(**faults)))
