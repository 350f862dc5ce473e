import os
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from tests.sim.harness.jobs import CONFIG, run_two_jobs
from tests.sim.harness.live import Job
from tests.sim.harness.replicas import Connections, Replicas
from tests.sim.harness.virtual_time import run_threads_inline
from tests.sim.harness.world import World
from xbaton._daemon.db.database import Database


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    """Each world empties and reuses it, since compiling its queries takes longer than a story."""
    with closing(Database(tmp_path_factory.mktemp("database") / "xbaton.sqlite")) as database:
        yield database


@pytest.fixture(scope="session")
def connections(tmp_path_factory):
    with closing(Connections(tmp_path_factory.mktemp("shared") / "xbaton.sqlite")) as connections:
        yield connections


@pytest.fixture
def log(monkeypatch):
    for name in [name for name in os.environ if name.startswith("XBATON_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(os, "fsync", lambda _: None)  # No story crashes the whole machine.
    run_threads_inline(monkeypatch)
    with capture_logs() as log:
        yield log
    assert not [entry for entry in log if entry.get("exc_info")]


@pytest.fixture
def world(tmp_path, database, log):
    with closing(World(tmp_path, database, log)) as world:
        yield world


@pytest.fixture
def job(world):
    job = Job(world)
    world.start()
    return job


@pytest.fixture
def replicas(tmp_path, connections, log):
    with closing(Replicas(tmp_path, connections, log)) as replicas:
        yield replicas


@pytest.fixture
def watching(world):
    run_two_jobs(world)
    world.start(**CONFIG)
    world.run_for(2)
    return world
