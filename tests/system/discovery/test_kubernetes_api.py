"""What the daemon writes to a real API server, and what it says when it may not."""

import asyncio
import base64

import pytest

from xbaton._discovery.kubernetes_api import ObjectReference, connect
from xbaton._discovery.members import DiscoveryError

pytestmark = pytest.mark.heavy

POD = ObjectReference("v1", "Pod", "default", "w0", "uid-of-w0")


@pytest.fixture
def call(control_plane, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig(tmp_path / "kubeconfig")))

    async def run(method, *args, **options):
        async with connect() as api:
            return await getattr(api, method)(*args, **options)

    return lambda *args, **options: asyncio.run(run(*args, **options))


def test_a_secret_is_created_once_and_never_changed(call, control_plane):
    for token in "first", "second":
        call("create_secret", "default", "once", {"token": token}, {"by": "xbaton"})
    secret = control_plane.call("GET", "/api/v1/namespaces/default/secrets/once")
    assert base64.b64decode(secret["data"]["token"]) == b"first"
    assert secret["metadata"]["labels"] == {"by": "xbaton"}


def test_an_event_is_found_as_kubectl_describe_looks_for_it(call, control_plane):
    call("create_event", POD, type="Warning", reason="Hang", message="a" + "é" * 2000, node="n7")
    about = "involvedObject.kind=Pod,involvedObject.name=w0,involvedObject.uid=uid-of-w0"
    path = f"/api/v1/namespaces/default/events?fieldSelector={about}"
    (event,) = control_plane.call("GET", path)["items"]
    assert (event["type"], event["reason"], event["source"]["host"]) == ("Warning", "Hang", "n7")
    assert event["message"] == "a" + "é" * 511


def test_a_missing_right_to_create_is_named(call, control_plane, tmp_path):
    accounts = "/api/v1/namespaces/default/serviceaccounts"
    control_plane.call("POST", accounts, {"metadata": {"name": "powerless"}})
    token = control_plane.token_of("default", "powerless")
    control_plane.kubeconfig(tmp_path / "kubeconfig", token)
    with pytest.raises(DiscoveryError, match="permission to create secrets in the namespace def"):
        call("create_secret", "default", "denied", {"token": "secret"}, {})
    with pytest.raises(DiscoveryError, match="the verb `create` on the resource `events`"):
        call("create_event", POD, type="Normal", reason="Hang", message="hung")


def test_a_refusal_that_no_role_would_mend_is_passed_on(call, control_plane):
    control_plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": "closing"}})
    control_plane.call("DELETE", "/api/v1/namespaces/closing")
    with pytest.raises(DiscoveryError, match=r"Kubernetes answered 403 .*being terminated"):
        call("create_secret", "closing", "late", {"token": "secret"}, {})
