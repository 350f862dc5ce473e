from pathlib import Path

import pytest
import yaml

from tests.support.charts import Installation, Namespace
from tests.support.processes import Child, Cluster
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def plane(control_plane, program, tmp_path_factory):
    """With the controllers that make pods, so that these are the pods that a cluster would run."""
    for kind in yaml.safe_load_all(Path(__file__).with_name("crds.yaml").read_text()):
        control_plane.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", kind)
        served = f"/apis/{kind['spec']['group']}/{kind['spec']['versions'][0]['name']}"
        wait_for(lambda: control_plane.http("GET", served).status == 200)  # noqa: B023
    with Cluster(tmp_path_factory.mktemp("controllers")) as cluster:
        config = control_plane.kubeconfig(cluster.folder / "kubeconfig")
        flags = [
            "--controllers=deployment,replicaset,job",
            "--secure-port=0",
            "--leader-elect=false",
        ]
        cluster.start(
            Child, [program("kube-controller-manager"), "--kubeconfig", config, *flags], None
        )
        yield control_plane


@pytest.fixture
def namespace(plane, program, cluster):
    return Namespace(plane, program("helm"), cluster)


@pytest.fixture(scope="module")
def chart_values():
    """What `installed` is installed with. A module may define its own."""
    return {}


@pytest.fixture(scope="module")
def installed(plane, program, tmp_path_factory, chart_values):
    """The chart with the injector: its coordinator runs, and its webhook is registered."""
    with Cluster(tmp_path_factory.mktemp("installed")) as cluster:
        installation = Installation(Namespace(plane, program("helm"), cluster), chart_values)
        yield installation
        installation.uninstall()
