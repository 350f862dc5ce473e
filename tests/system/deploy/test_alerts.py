"""When each shipped alert fires and when it does not, according to promtool."""

import subprocess

import pytest

from tests.support.prometheus import MINUTES, RULES, firing_alerts, rules, series_name

pytestmark = pytest.mark.heavy

GROUP = "all.ml.pytorchjob.train"
POD = {"namespace": "ml", "pod": "train-worker-1", "node": "gpu-7"}
ALWAYS, NEVER = f"1x{MINUTES}", f"0x{MINUTES}"
EXPIRY = "injector_certificate_expiry_timestamp_seconds"
DAY_S = 86_400


def of(metric, values=ALWAYS, replica="a", **labels):
    """One series. In `values`, 1x5 is six ones, _x5 is five gaps, and 0+1x5 counts up to 5."""
    name = metric if metric == "up" else f"xbaton_{metric}"
    return {series_name(name, {"job": "xbaton", "instance": replica, **labels}): values}


def of_group(metric, values=ALWAYS, **labels):
    return of(f"group_{metric}", values, group=GROUP, **labels)


def moved(metric, value, **labels):
    """The group goes to another replica, and for minute 29 neither reports it."""
    before = of_group(metric, f"{value}x28 stale", **labels)
    return before | of_group(metric, f"_x30 {value}", replica="b", **labels)


HANG = of_group("hangs") | of_group("fault", kind="hang", **POD)
# For each alert, series that make it fire exactly once, and its summary then.
FIRING = {
    "XbatonJobHung": (HANG, f"{GROUP} hangs."),
    "XbatonJobDied": (
        of_group("fault", "_x30 1", kind="died", **POD),
        f"A process of {GROUP} died.",
    ),
    "XbatonJobSlow": (of_group("fault", kind="slowdown", **POD), f"{GROUP} has slowed down."),
    "XbatonNodeBlamed": (
        of("node_jobs_blamed", "3x30", node="gpu-7"),
        "3 jobs have blamed node gpu-7 in the last 7 days.",
    ),
    "XbatonDown": (of("leads", "1x20 stale"), "No xbaton daemon is watching the jobs."),
    "XbatonLookUpFailing": (
        of_group("lookup_ok", NEVER),
        f"xbaton cannot look up the hosts of {GROUP}.",
    ),
    "XbatonHostsUnwatched": (
        of_group("hosts_unwatched", "2x30"),
        f"xbaton gets no reports from 2 of the hosts of {GROUP}.",
    ),
    "XbatonConfigurationRefused": (of("config_ok", NEVER), "xbaton's configuration has a fault."),
    "XbatonWorkFailing": (
        of("failures_total", "0+1x30", what="upload"),
        "xbaton keeps failing at one part of its work: upload.",
    ),
    "XbatonInjectorFailing": (
        of("injections_total", "0x28 1 1", outcome="failed"),
        "xbaton failed to add its sidecar to some pods.",
    ),
    "XbatonInjectorCertificateExpiring": (
        of(EXPIRY, f"{2 * DAY_S + MINUTES * 60}x30"),
        "The certificate of xbaton's injector expires in 2d 0h 0m 0s.",
    ),
}
QUIET = {
    "a job that runs": of_group("hangs", NEVER) | of_group("hosts_unwatched", NEVER),
    "a hang of a minute": of_group("hangs", "0x28 1 1"),
    "a hang that ended": of_group("hangs", "1x25 0x4"),
    "a hung job that was deleted": of_group("hangs", "1x25 stale"),
    "a death some time ago": of_group("fault", "1x10 stale", kind="died", **POD),
    "a pause": of_group("fault", kind="stall", **POD),
    "a node that two jobs blame, on two leaders": of("node_jobs_blamed", "2x30", node="gpu-7")
    | of("node_jobs_blamed", "2x30", replica="b", node="gpu-7"),
    "a restart of the daemon": of("leads", "1x27 stale"),
    "a replica that does not lead": of("leads", NEVER, replica="b"),
    "one of two replicas down": of("up") | of("up", NEVER, replica="b"),
    "another program down": of("up", NEVER, job="node-exporter"),
    "a look-up that failed briefly": of_group("lookup_ok", "1x25 0x4"),
    "pods that are starting": of_group("hosts_unwatched", "_x20 8x10"),
    "a configuration that was mended": of("config_ok", "0x28 1 1"),
    "one failure": of("failures_total", "0x20 1x9", what="upload"),
    "pods that were refused": of("injections_total", "0+1x30", outcome="refused"),
    "an injection that failed long ago": of("injections_total", "4x30", outcome="failed"),
    "a fresh certificate": of(EXPIRY, f"{8 * DAY_S}x30"),
    "no certificate": of(EXPIRY, NEVER),
}


@pytest.fixture
def alerts(program):
    """The alerts that fire at minute 30 with these series, beside those of a replica that leads."""
    return lambda series, **when: firing_alerts(program, of("leads") | series, **when)


def test_promtool_finds_no_fault_in_the_rules(program):
    subprocess.run([program("promtool"), "check", "rules", "--lint-fatal", RULES], check=True)


@pytest.mark.parametrize("name", [rule["alert"] for rule in rules()])
def test_an_alert_fires_once_however_many_replicas_report_its_cause(alerts, name):
    series, summary = FIRING[name]
    of_another = {each.replace('"a"', '"b"'): values for each, values in series.items()}
    fired = alerts(series | of_another)
    assert [(each.name, each.annotations["summary"]) for each in fired] == [(name, summary)]


@pytest.mark.parametrize("case", QUIET)
def test_no_alert_fires_for(alerts, case):
    assert alerts(QUIET[case]) == []


def test_a_hang_has_the_labels_of_the_pod_at_fault_and_none_of_the_replica(alerts):
    (alert,) = alerts(HANG)
    assert alert.labels == {"severity": "critical", "job": "xbaton", "group": GROUP, **POD}


@pytest.mark.parametrize(
    ("fault", "blame"),
    [
        (POD, "The diagnosis blames pod ml/train-worker-1 on node gpu-7."),
        ({"node": "gpu-7"}, "The diagnosis blames node gpu-7."),
        ({"namespace": "ml"}, "No pod or node is blamed."),
    ],
    ids=["kubernetes", "slurm", "nobody"],
)
def test_a_hang_says_who_is_at_fault(alerts, fault, blame):
    (alert,) = alerts(of_group("hangs") | of_group("fault", kind="hang", **fault))
    assert (
        alert.annotations["description"] == f"{blame} See `xbaton sessions list --group {GROUP}`."
    )


def test_a_hang_without_a_diagnosis_fires_and_does_not_blame_the_daemon_s_pod(alerts):
    (alert,) = alerts(of_group("hangs", namespace="xbaton", pod="xbaton-0"))
    assert alert.labels == {"severity": "critical", "job": "xbaton", "group": GROUP}


def test_a_diagnosis_of_one_group_does_not_hide_the_hang_of_another(alerts):
    fired = alerts(HANG | of("group_hangs", group="other"))
    assert {each.labels["group"] for each in fired} == {GROUP, "other"}


def test_a_faulty_device_is_not_called_a_slowdown(alerts):
    (alert,) = alerts(of_group("fault", kind="slow_device", **POD))
    assert alert.annotations["summary"] == f"{GROUP} has a faulty device."


@pytest.mark.parametrize("minute", [29, 30])
def test_alerts_go_on_while_their_group_moves_to_another_replica(alerts, minute):
    hang = moved("hangs", 1) | moved("fault", 1, kind="hang", **POD)
    fired = alerts(hang | moved("hosts_unwatched", 2) | moved("lookup_ok", 0), minute=minute)
    names = ["XbatonHostsUnwatched", "XbatonJobHung", "XbatonLookUpFailing"]
    assert sorted(each.name for each in fired) == names


def test_replicas_of_which_none_leads_are_down(alerts):
    fired = alerts(of("leads", NEVER) | of("leads", NEVER, replica="b"))
    assert [each.name for each in fired] == ["XbatonDown"]


def test_an_installation_is_down_though_another_is_up(alerts):
    fired = alerts(of("leads", "1x10 stale", job="second") | of("up", "1x10 0x19", job="second"))
    assert [(each.name, each.labels["job"]) for each in fired] == [("XbatonDown", "second")]


def test_a_certificate_that_has_expired_says_so(alerts):
    (alert,) = alerts(of(EXPIRY, "60x30"))
    assert alert.annotations["summary"] == "The certificate of xbaton's injector has expired."
