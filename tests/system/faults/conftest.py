import pytest

from tests.support.aftermath import Host
from tests.support.processes import Cluster


@pytest.fixture(scope="session")
def healthy(tmp_path_factory):
    """The bystander in every fault."""
    with Cluster(tmp_path_factory.mktemp("healthy")) as cluster:
        yield Host.start(cluster, "healthy")
