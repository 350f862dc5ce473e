"""What the chart renders for the webhook. test_injector.py runs it."""

import base64

import pytest
import yaml

from tests.support.charts import rights_of
from tests.support.pods import named
from xbaton._daemon.config.schema import Config

pytestmark = pytest.mark.heavy

WEBHOOKS = "MutatingWebhookConfiguration"
OWN_TOKENS = {"api": {"tokenSecret": "mine"}, "agents": {"tokenSecret": "theirs"}}


def on(**injector):
    return {"injector": {"enabled": True, **injector}}


def of_kind(manifests, kind):
    return {each["metadata"]["name"]: each for each in manifests if each["kind"] == kind}


def only(manifests, kind):
    (manifest,) = of_kind(manifests, kind).values()
    return manifest


def config_of(manifests):
    return Config.model_validate(
        yaml.safe_load(only(manifests, "ConfigMap")["data"]["xbaton.yaml"])
    )


def test_by_default_the_webhook_fails_open_and_every_job_is_watched(namespace):
    manifests = namespace.render(on())
    stored = [namespace.check(each) for each in manifests]

    for webhook in only(stored, WEBHOOKS)["webhooks"]:
        assert (webhook["failurePolicy"], webhook["timeoutSeconds"]) == ("Ignore", 3)
    rights = {"list pods", "list namespaces", "create events", "create secrets", "list limitranges"}
    assert rights_of(only(stored, "ClusterRole")) == rights
    assert {each["metadata"]["namespace"] for each in of_kind(stored, "Secret").values()} == {
        namespace.name
    }
    to_webhook = only(stored, "NetworkPolicy")["spec"]["ingress"][1]
    assert to_webhook == {"ports": [{"protocol": "TCP", "port": 10250}]}
    config = config_of(manifests)
    assert [each.group for each in config.triggers] == list(config.groups) == ["all", "labelled"]
    assert all(group.per_job for group in config.groups.values())
    assert config.injector.sidecar.image == "xbaton:0.1.0"


def test_the_users_own_groups_and_triggers_replace_the_charts(namespace):
    own = {"kubernetes": {"namespace_selector": "team=a"}, "per_job": True}
    trigger = {"name": "labelled", "group": "labelled", "cooldown": "1s"}
    values = {"config": {"groups": {"all": own}, "triggers": [trigger]}}
    config = config_of(namespace.render(values | on()))

    assert config.groups["all"].kubernetes.namespace_selector == "team=a"
    assert [(each.name, each.cooldown) for each in config.triggers] == [("labelled", 1000)]
    assert not config_of(namespace.render(on(watchJobs=False))).groups


def test_a_group_that_selects_namespaces_may_read_the_cluster_but_create_no_secret(namespace):
    group = {"kubernetes": {"namespace_selector": "team=a"}, "per_job": True}
    manifests = namespace.render({"config": {"groups": {"jobs": group}}})

    assert config_of(manifests).groups["jobs"].kubernetes.namespace is None
    rights = {"list pods", "list namespaces", "create events"}
    assert rights_of(only(manifests, "ClusterRole")) == rights


@pytest.mark.parametrize("issuer", [{}, {"name": "company", "kind": "ClusterIssuer"}])
def test_cert_manager_is_asked_for_the_certificate_that_is_served_and_trusted(namespace, issuer):
    manifests = namespace.render(on(certificate={"certManager": True, "issuerRef": issuer}))
    stored = [namespace.check(each) for each in manifests]
    webhooks, certificates = only(stored, WEBHOOKS), of_kind(stored, "Certificate")
    place = webhooks["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    leaf = certificates.pop(place.removeprefix(f"{namespace.name}/"))["spec"]

    volumes = only(stored, "Deployment")["spec"]["template"]["spec"]["volumes"]
    assert leaf["secretName"] == named(volumes, "injector")["secret"]["secretName"]
    assert leaf["secretName"] not in of_kind(stored, "Secret")
    assert leaf["dnsNames"] == [f"xbaton.{namespace.name}.svc"]
    assert not any("caBundle" in each["clientConfig"] for each in webhooks["webhooks"])
    issuers = {name: each["spec"] for name, each in of_kind(stored, "Issuer").items()}
    if issuer:
        assert (leaf["issuerRef"], certificates, issuers) == (issuer, {}, {})
    else:
        (authority,) = (each["spec"] for each in certificates.values())
        assert issuers[leaf["issuerRef"]["name"]]["ca"]["secretName"] == authority["secretName"]
        assert issuers[authority["issuerRef"]["name"]] == {"selfSigned": {}}


def test_a_render_without_a_cluster_trusts_its_own_certificate(namespace):
    manifests = namespace.render(on())
    authority = of_kind(manifests, "Secret")["xbaton-injector"]["data"]["ca.crt"]
    for webhook in only(manifests, WEBHOOKS)["webhooks"]:
        assert base64.b64decode(webhook["clientConfig"]["caBundle"]) == base64.b64decode(authority)


def test_renders_are_alike_if_every_secret_is_the_users_own(namespace):
    own_key = OWN_TOKENS | {"agents": {"tokenSecret": "theirs", "tenantKeySecret": "key"}}
    for values in OWN_TOKENS, own_key | on(certificate={"certManager": True}):
        assert namespace.render(values) == namespace.render(values)


def test_values_that_are_reused_from_a_chart_without_the_webhook_still_render(namespace):
    missing = dict.fromkeys(["injector", "prometheusRule", "dashboard"])
    assert namespace.render(OWN_TOKENS | missing) == namespace.render(OWN_TOKENS)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (on() | {"agents": {"tlsSecret": "tls"}}, "no sidecar could be reached"),
        (on(sidecar={"tlsSecret": "tls"}), "no sidecar could be reached"),
        (on() | {"imagePullSecrets": [{"name": "pull"}]}, "would not start"),
        (on(certificate={"issuerRef": {"name": "company"}}), "only cert-manager uses it"),
        (on(port=8470), "port"),
        ({"config": {"injector": {}}}, "the chart sets this"),
    ],
)
def test_values_that_would_not_work_are_refused(namespace, values, cause):
    done = namespace.helm("template", values)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
