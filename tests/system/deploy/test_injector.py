"""The admission webhook, as the chart installs it and a real API server calls it."""

import base64
import json
import shlex
import signal
import ssl

import pytest
import yaml
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from tests.support.charts import ENFORCING, OPTED_IN, RESTRICTED, WORKER, has_sidecar
from tests.support.operators import KINDS, manifests_of, pods_of
from tests.support.pods import annotated, named, pod_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

OPTED_OUT = {"xbaton/inject": "false"}
# A LimitRange that allows this container might not allow the sidecar.
UNFIT = {"resources": {"limits": {"memory": "64Mi"}}}
# An MPIJob's worker runs only sshd. This stands in for one that a launcher has asked for a rank.
ONE_SESSION = f"""#!/bin/sh
exec env -i SSH_ORIGINAL_COMMAND="{shlex.join(WORKER["command"])}" sh -c "${{1#-oForceCommand=}}"
"""
EXPIRY = "xbaton_injector_certificate_expiry_timestamp_seconds"


@pytest.fixture(scope="module")
def chart_values():
    return {
        "config": {
            "agents": {"track_every": "500ms"},
            "tokens": [{"name": "team", "access": "read", "namespaces": ["team"]}],
        },
        "injector": {"sidecar": {"image": "sidecar:1", "imagePullSecrets": ["pull"]}},
    }


@pytest.fixture
def team(installed, cluster):
    return installed.new_namespace(cluster=cluster)


@pytest.fixture
def upgrade(installed, chart_values):
    """Change the injector's values for this test."""
    changed = chart_values["injector"]
    return lambda **more: installed.upgrade(chart_values | {"injector": changed | more})


def labelled(pod, labels):
    pod["metadata"]["labels"] |= labels
    return pod


def outcomes(installed, outcome):
    return installed.coordinator.metric("xbaton_injections_total", outcome=outcome)


def refusals_in(namespace):
    return namespace.listed("Event", "?fieldSelector=reason=SidecarNotAdded")


def is_issuer(authority, leaf):
    try:
        leaf.verify_directly_issued_by(authority)
    except InvalidSignature:
        return False
    return True


def capture(cluster, pod, token):
    (file := cluster.folder / "token").write_text(token)
    return cluster.capture(pod.agent_address, f"--token-file={file}", "--wait=60s")


@pytest.mark.parametrize("kind", KINDS)
def test_an_operators_pod_gets_a_sidecar_and_a_hook_that_work(team, cluster, tmp_path, kind):
    pods = pods_of(manifests_of(kind, "train", team.name, command=WORKER["command"]))
    *_, worker = (team.create(pod) for pod in pods)
    (sshd := tmp_path / "sshd").write_text(ONE_SESSION)
    sshd.chmod(0o755)
    pod = team.run(worker, {"/usr/sbin/sshd": sshd})
    result = capture(cluster, pod, team.own_token())

    assert result.status == 0, result.stderr
    assert [source["framework"] for source in result.sources] == ["python"]


def test_each_namespace_has_a_token_that_no_others_agents_accept(installed, team, cluster):
    other = installed.new_namespace()
    other.create(pod_of())
    pod = team.run(team.create(pod_of(WORKER)))
    shared = installed.namespace.token("xbaton-agent")

    for token in other.own_token(), shared:
        assert capture(cluster, pod, token).statuses == ["denied"]
    assert capture(cluster, pod, team.own_token()).statuses == ["ok"]


@pytest.mark.parametrize("opts_in", ["namespace", "pod"])
def test_the_charts_groups_watch_a_pod_however_it_opts_in(installed, cluster, opts_in):
    by_namespace = opts_in == "namespace"
    team = installed.new_namespace(OPTED_IN if by_namespace else {}, cluster)
    team.run(team.create(labelled(pod_of(WORKER), {} if by_namespace else OPTED_IN)))
    group = f"{'all' if by_namespace else 'labelled'}.{team.name}.pod.w0"
    wait_for(lambda: installed.coordinator.metric("xbaton_group_info", group=group))

    assert installed.coordinator.capture(group=group).statuses == ["ok"]
    assert group in installed.coordinator.api("jobs").content.decode()
    assert installed.coordinator.api("jobs", "token-team").json["jobs"] == []


def test_only_pods_that_opt_in_are_changed(installed, team):
    plain, ours = installed.new_namespace({}), {"app.kubernetes.io/name": "xbaton"}
    system = labelled(pod_of(), OPTED_IN)
    system["metadata"]["namespace"] = "kube-system"
    untouched = plain.check(pod_of())["spec"]

    assert team.check(labelled(pod_of(), OPTED_OUT))["spec"] == untouched
    assert team.check(labelled(pod_of(), ours))["spec"] == untouched
    assert plain.check(labelled(pod_of(), ours | OPTED_IN))["spec"] == untouched
    assert plain.check(system)["spec"] == untouched
    assert not has_sidecar(plain.check(pod_of()))
    assert has_sidecar(plain.check(labelled(pod_of(), OPTED_IN)))
    assert has_sidecar(team.check(labelled(pod_of(), OPTED_IN)))


def test_a_restricted_pod_stays_acceptable_and_is_not_injected_twice(installed):
    team = installed.new_namespace(OPTED_IN | ENFORCING)
    pod = pod_of({"securityContext": RESTRICTED}, imagePullSecrets=[{"name": "own"}])
    spec = team.check(pod)["spec"]

    assert named(spec["initContainers"], "xbaton-agent")["image"] == "sidecar:1"
    assert spec["imagePullSecrets"] == [{"name": "own"}, {"name": "pull"}]
    assert team.check(pod | {"spec": spec})["spec"] == spec


def test_a_refused_job_has_one_event_however_many_pods_it_has(installed, team):
    template = {"spec": pod_of(UNFIT, restartPolicy="Never")["spec"]}
    spec = {"parallelism": 12, "completions": 12, "completionMode": "Indexed", "template": template}
    job = team.create(pod_of() | {"apiVersion": "batch/v1", "kind": "Job", "spec": spec})
    pods = team.pods("job-name=w0", 12)
    wait_for(lambda: refusals_in(team))
    late = pod_of(UNFIT, "late")
    late["metadata"]["ownerReferences"] = pods[0]["metadata"]["ownerReferences"]
    team.submit(late)
    # Refusals are written in order, so this pod's Event comes after any more of the job's.
    reply = team.submit(pod_of(UNFIT, "alone"))
    wait_for(lambda: any(e["involvedObject"]["name"] == "alone" for e in refusals_in(team)))

    assert not any(map(has_sidecar, [reply.json, *pods]))
    assert "xbaton adds no sidecar: " in reply.headers["Warning"]
    events = refusals_in(team)
    about = sorted(each["involvedObject"]["uid"] for each in events)
    assert about == sorted(each["metadata"]["uid"] for each in (job, reply.json))
    assert all("the annotation xbaton/memory" in each["message"] for each in events)
    assert has_sidecar(team.check(annotated(pod_of(UNFIT), memory="1GiB")))


def test_a_pod_whose_ranks_will_lack_the_hook_has_the_sidecar_and_an_event(team):
    assert has_sidecar(team.submit(pod_of({"command": ["sleep", "365d"]})).json)
    (event,) = wait_for(lambda: team.listed("Event", "?fieldSelector=reason=HookMayBeMissing"))
    assert "the annotation xbaton/pythonpath" in event["message"]


def test_a_dry_run_shows_the_result_and_changes_nothing(installed, team):
    before = [outcomes(installed, each) for each in ("injected", "refused")]
    assert has_sidecar(team.check(pod_of()))
    assert "no sidecar" in team.submit(pod_of(UNFIT), "&dryRun=All").headers["Warning"]
    assert [outcomes(installed, each) for each in ("injected", "refused")] == before

    (later := installed.new_namespace()).create(pod_of())
    later.own_token()
    assert team.tenant_secrets() == []
    assert outcomes(installed, "injected") == before[0] + 1


def test_a_deleted_secret_comes_back_with_the_next_pod(team):
    team.create(pod_of())
    token = team.own_token()
    team.plane.call("DELETE", team.path_of("Secret"))
    team.create(pod_of(name="w1"))
    assert team.own_token() == token


def test_the_coordinator_can_read_and_change_no_secret(installed, team):
    team.create(pod_of())
    team.own_token()
    path = f"{team.path_of('Secret')}/{team.tenant_secrets()[0]['metadata']['name']}"
    account = team.plane.token_of(installed.namespace.name, "xbaton")
    requests = [("GET", team.path_of("Secret")), ("GET", path), ("PATCH", path), ("DELETE", path)]
    assert {team.plane.http(*each, token=account).status for each in requests} == {403}


def test_a_caller_that_is_not_the_api_server_learns_no_token_and_writes_no_event(installed, team):
    def call(pod):
        request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "object": pod}
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "request": request | {"namespace": team.name},
        }
        return post(json.dumps(review)).json["response"]

    def post(body):
        return installed.coordinator.http("https", "injector", "/inject", body=body)

    patch = base64.b64decode(call(pod_of())["patch"]).decode()
    assert team.own_token() not in patch
    assert call(pod_of(UNFIT, "made-up"))["warnings"]
    team.submit(pod_of(UNFIT, "real"))
    assert [e["involvedObject"]["name"] for e in wait_for(lambda: refusals_in(team))] == ["real"]
    assert [post(body).status for body in ("{", "[]", " " * ((2 << 20) + 1))] == [400, 400, 413]
    assert installed.coordinator.http("https", "injector", "/metrics").status == 404
    # More than all requests together may hold, which each must therefore give back.
    assert {post(" " * (2 << 20)).status for _ in range(17)} == {400}
    assert installed.injects()


def test_a_reload_cannot_take_the_webhook_away(installed):
    coordinator = installed.coordinator
    path = coordinator.pod.folder / "config/xbaton.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"injector": None}))
    wait_for(lambda: "injector.listen: changing that needs" in coordinator.child.log.read_text())
    assert installed.injects()
    coordinator.refresh_volumes()


def test_the_certificate_survives_an_upgrade_and_is_renewed_without_a_gap(installed, upgrade):
    coordinator, home = installed.coordinator, installed.namespace

    def stored():
        return home.token("xbaton-injector", "tls.crt")

    def served():
        return ssl.get_server_certificate((coordinator.pod.ip, 10250))

    def is_trusted():
        """Verify as the API server does on a new connection. It may still have an old one."""
        path = home.path_of("MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1")
        (configuration,) = home.plane.call("GET", path)["items"]
        bundle = base64.b64decode(configuration["webhooks"][0]["clientConfig"]["caBundle"])
        authorities = x509.load_pem_x509_certificates(bundle)
        leaf = x509.load_pem_x509_certificate(served().encode())
        return any(is_issuer(each, leaf) for each in authorities)

    first = served()
    upgrade()
    assert stored() == first

    upgrade(certificate={"generation": 2, "days": 30})
    assert served() == first != stored()
    assert (is_trusted(), installed.injects()) == (True, True)

    coordinator.refresh_volumes()
    wait_for(lambda: served() == stored())
    assert (is_trusted(), installed.injects()) == (True, True)
    expiry = x509.load_pem_x509_certificate(stored().encode()).not_valid_after_utc
    wait_for(lambda: coordinator.metric(EXPIRY) == expiry.timestamp())
    assert coordinator.child.process.poll() is None


def test_pods_are_admitted_while_the_coordinator_hangs_or_is_down(installed, upgrade, team):
    coordinator = installed.coordinator
    upgrade(timeoutSeconds=1)
    coordinator.child.process.send_signal(signal.SIGSTOP)
    try:
        assert not has_sidecar(team.create(pod_of(name="while-it-hangs")))
    finally:
        coordinator.child.process.send_signal(signal.SIGCONT)
    assert coordinator.pod.stop("coordinator") == 0
    assert not has_sidecar(team.create(pod_of(name="while-it-is-down")))
    counts = team.plane.http("GET", "/metrics").content
    assert b'apiserver_admission_webhook_fail_open_count{name="by-namespace' in counts

    upgrade()
    coordinator.refresh_volumes()
    coordinator.start()
    wait_for(installed.injects)


@pytest.mark.parametrize(
    ("rule", "is_injected"),
    [
        ({"type": "Container", "min": {"cpu": "100m", "memory": "256Mi"}}, True),
        ({"type": "Container", "min": {"cpu": "3", "memory": "3Gi"}}, True),
        ({"type": "Pod", "max": {"memory": "6Gi"}}, True),
        ({"type": "Pod", "max": {"memory": "5Gi"}}, False),
    ],
)
def test_a_limit_range_that_admits_the_job_admits_what_the_webhook_makes_of_it(
    team, rule, is_injected
):
    team.create(
        {
            "apiVersion": "v1",
            "kind": "LimitRange",
            "metadata": {"name": "l"},
            "spec": {"limits": [rule]},
        }
    )
    resources = {"requests": {"cpu": "4", "memory": "3Gi"}}
    if rule["type"] == "Pod":
        resources["limits"] = {"memory": "4Gi"}
    pod = pod_of({"resources": resources})

    def has_read_it():
        reply = team.submit(pod, "&dryRun=All")
        return reply.status == 201 and has_sidecar(reply.json) == is_injected

    wait_for(has_read_it)
