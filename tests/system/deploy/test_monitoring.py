"""The rules, the dashboard and the manual agree with the metrics, and the chart installs them."""

import json
import re
import subprocess

import pytest
import trustme
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.paths import ROOT
from tests.support.processes import Cluster, free_address, group_of
from tests.support.prometheus import RULES, firing_alerts, query, rules, series_name, series_of
from xbaton._daemon.metrics import Metrics

pytestmark = pytest.mark.heavy

CHART = ROOT / "deploy/helm/xbaton"
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
MANUAL = (ROOT / "docs/monitoring.md").read_text()
QUERIES = {
    panel["title"]: target["expr"].replace("$job", "xbaton").replace("$group", ".*")
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
}
TARGET_LABELS = {"job", "instance"}


@pytest.fixture(scope="module")
def metrics_text(tmp_path_factory):
    """What a daemon with an injector says of a healthy host, after a session."""
    with Cluster(folder := tmp_path_factory.mktemp("daemon")) as cluster:
        pem = trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem
        pem.write_to_path(folder / "tls.pem")
        (folder / "key").write_text("k" * 32)
        injector = {"listen": free_address(), "cert_file": "tls.pem", "key_file": "tls.pem"}
        injector["sidecar"] = {"image": "xbaton"}
        config = {"injector": injector, "agents": {"tenant_key_file": "key"}}
        daemon = cluster.daemon(group_of(cluster.agent()) | config)
        daemon.capture()
        return daemon.http("GET", "/metrics").content.decode()


@pytest.fixture(scope="module")
def labels_of(metrics_text):
    """The labels of each metric. One without a series shows them only in private attributes."""
    registered = Metrics().registry._names_to_collectors.items()  # noqa: SLF001
    found = {name: set(getattr(each, "_labelnames", ())) for name, each in registered}
    for family in text_string_to_metric_families(metrics_text):
        found |= {sample.name: set(sample.labels) for sample in family.samples}
    return found


def metrics_in(text):
    return set(re.findall(r"\bxbaton_\w+", text))


def labels_in(text):
    """Those in matchers, in clauses such as `by (...)`, and in the templates of texts."""
    clauses = " ".join(re.findall(r"\b(?:by|on) \(([^)]*)\)", text))
    others = re.findall(r"(\w+)[=!]~?\\?\"|\$labels\.(\w+)|\{\{(\w+)\}\}", text)
    return set(re.findall(r"\w+", clauses)) | set(map("".join, others))


def test_promtool_finds_no_fault_in_the_daemon_s_metrics(program, metrics_text):
    command = [program("promtool"), "check", "metrics"]
    subprocess.run(command, input=metrics_text, text=True, check=True)


def test_a_healthy_daemon_sets_off_no_alert(program, metrics_text):
    assert firing_alerts(program, series_of(metrics_text)) == []


def test_every_metric_and_label_that_is_named_exists(labels_of):
    unknown = []
    for user in *rules(), *DASHBOARD["panels"], *DASHBOARD["templating"]["list"]:
        metrics = metrics_in(text := json.dumps(user))
        known = TARGET_LABELS.union(*(labels_of.get(name, ()) for name in metrics))
        unknown += [*(metrics - labels_of.keys()), *(labels_in(text) - known)]
    assert unknown == []


@pytest.mark.parametrize("title", QUERIES)
def test_a_panel_has_data_when_two_replicas_report_everything(program, labels_of, title):
    series = {}
    for name in *metrics_in(QUERIES[title]), "process_resident_memory_bytes":
        for replica in "ab":
            labels = dict.fromkeys(labels_of[name], "x") | {"job": "xbaton", "instance": replica}
            series[series_name(name, labels)] = "1x30"
    assert query(program, series, QUERIES[title])


@pytest.mark.parametrize("title", ["Hung", "Hosts unwatched"])
def test_a_count_of_troubles_is_zero_without_groups_and_unknown_without_a_daemon(program, title):
    assert query(program, {'xbaton_leads{job="xbaton"}': "1x30"}, QUERIES[title]) == [({}, 0)]
    assert query(program, {}, QUERIES[title]) == []


def test_the_manual_lists_every_alert_and_metric(labels_of):
    assert set(re.findall(r"`(Xbaton\w+)`", MANUAL)) == {rule["alert"] for rule in rules()}
    listed = metrics_in(MANUAL)
    assert listed <= labels_of.keys()
    stems = {re.sub(r"_(total|created|bucket|count|sum)$", "", name) for name in labels_of}
    assert metrics_in(" ".join(stems)) == {name.removesuffix("_total") for name in listed}


def rendered(program, tmp_path, values):
    command = [program("helm"), "template", "xbaton", CHART, "--values=-"]
    home = {"HOME": str(tmp_path)}
    output = subprocess.check_output(command, input=json.dumps(values), text=True, env=home)
    objects = filter(None, yaml.safe_load_all(output))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def test_the_chart_installs_both_files_unchanged_and_only_if_asked(program, tmp_path):
    wanted = {"enabled": True, "labels": {"release": "prometheus"}}
    objects = rendered(program, tmp_path, {"prometheusRule": wanted, "dashboard": wanted})
    added = objects.keys() - rendered(program, tmp_path, {}).keys()
    dashboard, alerts = (objects[key] for key in sorted(added))
    assert alerts["spec"] == yaml.safe_load(RULES.read_text())
    assert json.loads(dashboard["data"]["xbaton.json"]) == DASHBOARD
    assert alerts["metadata"]["labels"]["release"] == "prometheus"
    assert dashboard["metadata"]["labels"]["release"] == "prometheus"


def test_the_chart_s_scrape_keeps_the_namespace_and_pod_at_fault(program, tmp_path):
    objects = rendered(program, tmp_path, {"serviceMonitor": {"enabled": True}})
    (endpoint,) = objects["ServiceMonitor", "xbaton"]["spec"]["endpoints"]
    assert endpoint["honorLabels"]
