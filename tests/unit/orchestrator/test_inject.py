"""What `xbaton inject` prints. test_sidecar.py runs it, and test_cluster.py submits it."""

import difflib
import json

import pytest
import yaml

from tests.support.pods import (
    DEPLOY,
    annotated,
    flags_of,
    injected,
    named,
    pod_of,
    run_inject,
    sidecar_of,
    variables_of,
)
from xbaton_core.units import parse_size_bytes

EXAMPLES = sorted(DEPLOY.glob("kubernetes/*-job.yaml"))
KUBECTL_STYLE = """\
# A header.
---
apiVersion: v1
kind: Pod
metadata:
  name: w0  # Why.
  annotations: {quoted: "yes", sign: =}
  creationTimestamp: 2027-01-31T09:00:00.120+02:00
spec:
  containers:
  - name: trainer
    command: ["python", 'train.py']

  # The end.
  volumes:
  - name: keys
    secret: {secretName: keys, defaultMode: 0400}
---
# Nothing.
--- # Not ours to tidy.
kind:   Service
spec: {a: ~, b: +5}
"""


@pytest.mark.parametrize("text", [KUBECTL_STYLE, *(path.read_text() for path in EXAMPLES)], ids=len)
def test_it_only_adds_lines_and_a_second_time_changes_nothing(text):
    once = run_inject(text, "--image=x:1", "--pythonpath=").stdout

    assert not [
        line for line in difflib.ndiff(text.split("\n"), once.split("\n")) if line[0] == "-"
    ]
    assert "name: xbaton-agent" in once
    for first in once, run_inject(text, "--image=x:1").stdout:
        assert run_inject(first).stdout == first


def test_other_flags_replace_what_was_injected():
    before = injected(pod_of(), "--tls-secret=tls", "--port=9000")
    assert injected(before, "--pythonpath=/app") == injected(pod_of(), "--pythonpath=/app")


@pytest.mark.parametrize("program", ["/bin/bash", "sh", "python3.12", "torchrun"])
def test_each_way_of_wrapping_a_command_is_done_once_and_can_be_undone(program):
    pod = pod_of({"command": [program, "train"]})
    once = injected(pod)
    assert once["spec"]["containers"][0]["command"] != [program, "train"]
    assert injected(once) == once
    assert injected(once, "--pythonpath=") == injected(pod, "--pythonpath=")


def test_the_wrapper_of_the_first_release_is_replaced():
    script = 'PYTHONPATH=/xbaton/hook${PYTHONPATH:+:$PYTHONPATH} exec "$@"'
    pod = pod_of({"command": ["/bin/sh", "-c", script, "xbaton", "python"]})
    assert injected(pod) == injected(pod_of())


def test_a_pods_annotations_win_over_the_flags():
    assert flags_of(injected(annotated(pod_of(), port="9001"), "--port=9000"))["--listen"] == (
        "0.0.0.0:9001"
    )


def test_a_pod_that_opts_out_is_left_alone():
    pod = pod_of() | {"metadata": {"labels": {"xbaton/inject": "false"}}}
    assert injected(pod) == pod


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same(encoding):
    content = KUBECTL_STYLE.replace("\n", "\r\n").encode(encoding)
    assert run_inject(content).stdout == run_inject(KUBECTL_STYLE).stdout


def test_json_and_lists_stay_what_they_are():
    listing = {"apiVersion": "v1", "kind": "List", "items": [pod_of()]}
    printed = json.loads(run_inject(json.dumps(listing), "--image=xbaton:test").stdout)
    alone = run_inject(yaml.safe_dump(pod_of()), "--image=xbaton:test").stdout
    assert printed == listing | {"items": [yaml.safe_load(alone)]}


def test_an_edit_does_not_spread_through_an_anchor():
    text = """
        apiVersion: v1
        kind: Pod
        spec:
          containers:
            - &job {name: trainer, command: [python], env: [{name: A, value: "on"}]}
          initContainers:
            - {<<: *job, name: prepare}
    """
    result = run_inject(text)
    spec = yaml.safe_load(result.stdout)["spec"]

    assert spec["initContainers"][0] == yaml.safe_load(text)["spec"]["initContainers"][0]
    assert variables_of(spec["containers"][0]) == {"A": "on", "XBATON_SOCKET": "/xbaton/agent.sock"}
    assert "an anchor was in the way" in result.stderr


def test_a_pythonpath_in_the_manifest_is_extended_and_the_command_left_alone():
    pod = injected(pod_of({"env": [{"name": "PYTHONPATH", "value": "/app:$(LIB)"}]}))
    (trainer,) = pod["spec"]["containers"]
    assert (trainer["command"], variables_of(trainer)["PYTHONPATH"]) == (
        ["python"],
        "/xbaton/hook:/app:$(LIB)",
    )


@pytest.mark.parametrize(
    ("container", "cause"),
    [({"command": None}, "no `command`"), ({"args": ["-u", "-BI", "x"]}, "python -BI does not")],
)
def test_a_container_that_cannot_be_hooked_safely_is_left_to_run_as_it_did(container, cause):
    pod = pod_of(container)
    result = run_inject(yaml.safe_dump(pod))
    (trainer,) = yaml.safe_load(result.stdout)["spec"]["containers"]

    assert (result.exit_code, cause in result.stderr) == (3, True)
    assert trainer["command"] == pod["spec"]["containers"][0]["command"]
    assert "PYTHONPATH" not in variables_of(trainer)
    assert "--target=localhost:9012" in sidecar_of(injected(pod, "--target=localhost:9012"))["args"]


@pytest.mark.parametrize(
    ("gpu", "flags", "hooked"),
    [
        ({}, [], "trainer"),
        ({"nvidia.com/gpu": 1}, [], "other"),
        ({}, ["--container=other"], "other"),
    ],
)
def test_only_the_jobs_container_is_touched(gpu, flags, hooked):
    pod = pod_of()
    pod["spec"]["containers"].append(
        {"name": "other", "command": ["x"], "resources": {"limits": gpu}}
    )
    after = injected(pod, *flags)["spec"]["containers"]
    assert [each["name"] for each in after if each not in pod["spec"]["containers"]] == [hooked]


@pytest.mark.parametrize("quota", ["1kB", "4GB", "1TiB"])
def test_a_full_spool_passes_no_storage_limit(quota):
    limited = pod_of({"resources": {"limits": {"ephemeral-storage": "1Gi"}}})
    pod = injected(limited, f"--quota={quota}")
    limit = named(pod["spec"]["volumes"], "xbaton-spool")["emptyDir"]["sizeLimit"]

    assert (
        parse_size_bytes(flags_of(pod)["--quota"])
        == parse_size_bytes(quota)
        < 0.9 * parse_size_bytes(limit)
    )
    assert sidecar_of(pod)["resources"] == {"limits": {"ephemeral-storage": limit}}
    assert "resources" not in sidecar_of(injected(pod_of(), f"--quota={quota}"))


@pytest.mark.parametrize(
    ("period_s", "grace"), [(None, "20s"), (600, "20s"), (10, "7s"), (0, "0s")]
)
def test_the_handover_fits_the_pods_grace_period(period_s, grace):
    pod = injected(pod_of(terminationGracePeriodSeconds=period_s))
    assert f"--grace={grace}" in sidecar_of(pod)["args"]


def test_the_sidecar_of_a_pod_that_runs_as_root_can_start():
    pod = injected(pod_of(securityContext={"runAsUser": 0}))
    users = {each["securityContext"]["runAsUser"] for each in pod["spec"]["initContainers"]}
    assert [f"USER {user}:{user}\n" in (DEPLOY / "Dockerfile").read_text() for user in users] == [
        True
    ]


SMALL_TMP = pod_of(
    {"volumeMounts": [{"name": "t", "mountPath": "/tmp"}]},
    volumes=[{"name": "t", "emptyDir": {"sizeLimit": "1Gi"}}],
)


@pytest.mark.parametrize(
    ("documents", "warning"),
    [
        ([pod_of()], "give --image"),
        ([pod_of(hostNetwork=True)], "only one agent on each node"),
        ([SMALL_TMP], "a trace passes through /tmp"),
        ([pod_of(), pod_of() | {"kind": "Prometheus"}], "Prometheus w0 is left as it is"),
        ([pod_of({"ports": [{"containerPort": 8471}]})], "so the agent gets 28471"),
        ([pod_of({"command": ["sleep", "365d"]})], "what `kubectl exec` starts there lacks"),
        ([pod_of({"command": ["sh", "-c", "ssh-keygen -A; sshd -D"]})], "through its sshd lack"),
    ],
)
def test_what_cannot_be_made_safe_is_a_warning(documents, warning):
    result = run_inject(yaml.safe_dump_all(documents))
    assert (result.exit_code, warning in result.stderr) == (0, True)


@pytest.mark.parametrize(
    ("manifest", "flags", "cause"),
    [
        ("", [], "no pod and no pod template"),
        ("a: 1\n---\na: [", [], "not valid YAML at line 3"),
        ("a: 1\na: 2", [], "duplicate key"),
        ("{{- if .Values.x }}\na: 1", [], "render a template"),
        (b"a: \xe9t\xe9", [], "line 1 is not UTF-8"),
        ("{apiVersion: batch/v1, kind: Job, spec: {}}", [], "Job has no spec.template.spec"),
        (pod_of({"command": "python"}), [], "containers.0.command: input should be a valid list"),
        (pod_of(containers=["x"]), [], "containers.0: it must be a mapping"),
        (pod_of({"ports": [{"containerPort": 8471}]}), ["--port=8471"], "another with --port"),
        (
            pod_of({"resources": {"limits": {"google.com/tpu": 4}}}),
            ["--port=8476"],
            "another with --port",
        ),
        (pod_of(volumes=[{"name": "xbaton"}]), [], "needs the name xbaton"),
        (pod_of({"volumeMounts": [{"name": "v", "mountPath": "/xbaton/"}]}), [], "move it"),
        (pod_of(os={"name": "windows"}), [], "does not run on Windows"),
        (
            annotated(pod_of(), port=9000),
            [],
            "Pod w0: the annotation xbaton/port: it must be a str",
        ),
        (pod_of(), ["--outside-stacks=same-user"], "needs trainer to have a runAsUser"),
        (pod_of(), ["--container=nobody"], "no container is named nobody; it has trainer"),
        (pod_of(), ["--target=9012:"], "--target"),
        (pod_of(), ["--memory=2MB"], "at least 256MiB"),
        (pod_of(), ["--token-secret=A B"], "no Secret's name"),
    ],
)
def test_bad_input_is_refused_with_the_cause(manifest, flags, cause):
    result = run_inject(json.dumps(manifest) if isinstance(manifest, dict) else manifest, *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
