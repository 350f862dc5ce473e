"""The answers to requests that a real API server would seldom send, and the `injector` section."""

import base64
import json

import pytest
import trustme
import yaml

from tests.support.cli import invoke
from tests.support.pods import pod_of
from xbaton._daemon.config.injector import Injector
from xbaton._daemon.injector.admission import Reviewer

SECTION = {"listen": "127.0.0.1:0", "cert_file": "tls.pem", "key_file": "tls.pem"}
SECTION["sidecar"] = {"image": "xbaton:test"}


def answer(pod, sidecar=None, **changes):
    request = {"uid": "7", "kind": {"group": "", "kind": "Pod"}, "operation": "CREATE"}
    request |= {"namespace": "ml", "object": pod, **changes}
    body = json.dumps({"apiVersion": "admission.k8s.io/v1", "request": request}).encode()
    config = Injector.model_validate(SECTION | {"sidecar": SECTION["sidecar"] | (sidecar or {})})
    given = Reviewer(config, "xbaton-tenant-1", {}).answer(body)
    response = json.loads(given.body)["response"]
    assert (response.pop("uid"), response.pop("allowed")) == ("7", True)
    return given.outcome, response


def test_a_pod_that_breaks_the_review_is_allowed_as_it_is(monkeypatch):
    monkeypatch.setattr("xbaton._daemon.injector.admission.review_pod", lambda *_, **__: 1 / 0)
    outcome, response = answer(pod_of())
    assert (outcome, list(response)) == ("failed", ["warnings"])


@pytest.mark.parametrize(
    "changes",
    [{"operation": "UPDATE"}, {"kind": {"group": "apps", "kind": "Deployment"}}, {"object": None}],
)
def test_only_a_new_pod_is_patched(changes):
    assert answer(pod_of(), **changes) == ("skipped", {})


def test_a_namespace_that_would_change_a_url_is_refused():
    with pytest.raises(ValueError, match="namespace"):
        answer(pod_of(), namespace="ml/../other")


def test_the_sections_settings_reach_the_sidecar_and_unknown_fields_are_left_alone():
    pod = pod_of({"fromTheFuture": 1}, alsoFromTheFuture=2, imagePullSecrets=[{"name": "a"}])
    sidecar = {"port": 9000, "quota": "1GB", "tls_secret": "mtls", "image_pull_secrets": ["a", "b"]}
    patch = base64.b64decode(answer(pod, sidecar)[1]["patch"]).decode()

    for text in "0.0.0.0:9000", "--quota=1000MB", '"mtls"', '"xbaton-tenant-1"', '"xbaton:test"':
        assert text in patch
    assert "romTheFuture" not in patch
    of_secrets = [each for each in json.loads(patch) if "imagePullSecrets" in each["path"]]
    assert of_secrets == [{"op": "add", "path": "/spec/imagePullSecrets/1", "value": {"name": "b"}}]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"agents": {}}, "injector: needs agents.tenant_key_file"),
        ({"injector": SECTION | {"key_file": "key"}}, "not a PEM certificate"),
        ({"injector": SECTION | {"sidecar": {"image": "a b"}}}, "no image's name"),
        ({"injector": SECTION | {"sidecar": {"image": "a", "port": 80}}}, "at least 1024"),
        ({"injector": SECTION | {"sidecar": {"image": "a", "memory": "1MB"}}}, "at least 256MiB"),
        ({"injector": SECTION | {"sidecar": {"image": "a", "tls_secret": "A"}}}, "Secret's name"),
    ],
)
def test_a_section_that_would_break_pods_fails_the_check(tmp_path, changes, cause):
    pem = trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem
    pem.write_to_path(tmp_path / "tls.pem")
    (tmp_path / "key").write_text("sesame")
    config, path = {"injector": SECTION, "agents": {"tenant_key_file": "key"}}, tmp_path / "x.yaml"
    path.write_text(yaml.safe_dump(config))
    assert invoke("check", path).returncode == 0

    path.write_text(yaml.safe_dump(config | changes))
    done = invoke("check", path)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
