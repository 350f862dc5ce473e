"""Evaluates the shipped alert rules, and any query, with `promtool test rules` on virtual time.

    (alert,) = firing_alerts(program, series_of(daemon.http("GET", "/metrics").content.decode()))
    assert alert.labels["pod"] == "train-worker-1"

promtool only compares results with expected ones. So it is told to expect none, and its complaint
is read for what it got.
"""

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.paths import ROOT

RULES = ROOT / "deploy/helm/xbaton/files/alerts.yaml"
MINUTES = 30
"""Longer than any rule's `for`."""
_QUOTED = r'"(?:[^"\\]|\\.)*"'


@dataclass
class Alert:
    name: str
    labels: dict
    annotations: dict


def rules():
    groups = yaml.safe_load(RULES.read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def series_of(metrics_text, instance="replica"):
    """Return the series of a daemon that gave these metrics at every scrape."""
    target = {"job": "xbaton", "instance": instance}
    return {
        series_name(sample.name, target | sample.labels): f"{sample.value:f}x{MINUTES}"
        for family in text_string_to_metric_families(metrics_text)
        for sample in family.samples
    }


def series_name(metric, labels):
    pairs = (f"{name}={json.dumps(value)}" for name, value in labels.items() if value)
    return f"{metric}{{{','.join(pairs)}}}"


def firing_alerts(program, series, minute=MINUTES):
    """`series` has each one's values in promtool's notation, one a minute from minute 0."""
    cases = [{"alertname": rule["alert"], "eval_time": f"{minute}m"} for rule in rules()]
    output = _test(program, series, {"alert_rule_test": cases})
    found = re.findall(r"Labels:(.*)\n\s*Annotations:(.*)", output)
    assert found or "SUCCESS" in output, output
    pairs = [(_pairs(labels), _pairs(annotations)) for labels, annotations in found]
    return [Alert(labels.pop("alertname"), labels, annotations) for labels, annotations in pairs]


def query(program, series, expression):
    """Return the labels and the value of each series in the result."""
    case = {"expr": expression, "eval_time": f"{MINUTES}m"}
    output = _test(program, series, {"promql_expr_test": [case]})
    _, _, got = output.partition("got: ")
    assert got or "SUCCESS" in output, output
    found = re.findall(rf"\{{((?:\w+={_QUOTED}|, )*)\}} ([^,\s]+)", got)
    return [(_pairs(labels), float(value)) for labels, value in found]


def _test(program, series, cases):
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, **cases}
    with tempfile.NamedTemporaryFile("w") as file:
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}, file)
        file.flush()
        command = [program("promtool"), "test", "rules", file.name]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def _pairs(text):
    return {name: json.loads(value) for name, value in re.findall(rf"(\w+)=({_QUOTED})", text)}
