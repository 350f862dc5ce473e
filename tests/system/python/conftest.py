import os

import pytest

from tests.support.processes import Cluster


@pytest.fixture(autouse=True)
def _as_a_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("XBATON_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    """The agent `w0`, with one process that makes steps."""
    with Cluster(tmp_path_factory.mktemp("job")) as cluster:
        agent = cluster.agent(name="w0")
        cluster.run("python", "--count", socket=agent.socket).wait_until_ready()
        agent.wait_for_sources()
        yield agent
