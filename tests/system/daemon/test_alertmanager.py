"""Alertmanager's webhook, and what a daemon shows of hosts that it cannot watch."""

import json

from tests.support.api import bearer, error_of
from tests.support.cli import invoke
from tests.support.processes import free_address, group_of
from tests.support.waiting import wait_for


def alert(starts_at="2027-01-31T09:00:00.123456789Z", status="firing", **labels):
    labels = {"alertname": "Slow\njob", **labels}
    return {"status": status, "labels": labels, "startsAt": starts_at, "fingerprint": "c6eadffa"}


def test_only_a_newer_firing_alert_starts_a_session(cluster):
    tokens = {"XBATON_API_TOKEN": "full", "XBATON_API_READ_TOKEN": "read"}
    daemon = cluster.daemon(group_of(free_address()), env=tokens)

    def notify(*alerts, query="?group=train", token="full", key="a"):
        body = {"version": "4", "groupKey": key, "status": "firing", "alerts": alerts}
        return daemon.http("POST", f"alertmanager{query}", body, bearer(token))

    def manifest(reply):
        (session_id,) = reply.json["sessions"]
        return daemon.http("GET", f"sessions/{session_id}", None, bearer("read")).json

    error_of(notify(alert(), token="read"), 403)
    assert "xbaton_group" in error_of(notify(alert(group="other"), query=""), 422)["message"]
    assert "startsAt" in error_of(notify(alert("today")), 422)["message"]
    assert notify(alert(status="resolved")).json == {"sessions": []}
    first = manifest(notify(alert()))
    assert (first["policy"]["since_ms"], first["labels"]["alertname"]) == (3_600_000, "Slow job")
    assert manifest(notify(alert(xbaton_group="train"), alert(), query=""))["id"] == first["id"]
    assert manifest(notify(alert("2027-01-31T09:30:00+01:00")))["id"] == first["id"]
    assert manifest(notify(alert(), alert("2027-01-31T09:05:00Z")))["id"] != first["id"]
    assert manifest(notify(alert(), key="b"))["id"] != first["id"]
    assert manifest(notify(alert(), query="?group=train&steps=5"))["policy"]["steps"] == 5


def test_hosts_that_cannot_be_watched_are_shown_everywhere(cluster, fake):
    bare, down = fake().address, free_address()
    daemon = cluster.daemon({**group_of(bare, down), "triggers": [{"name": "t", "group": "train"}]})
    wait_for(lambda: "t does not watch 2 of 2 hosts" in str(daemon.get("status")["warnings"]))
    assert daemon.metric("xbaton_group_hosts_unwatched") == 2
    assert "bare profiler server" in daemon.get("groups")["groups"][0]["hosts"][0]["unwatched"]
    for source in [bare, down], ["--coordinator", daemon.url]:
        done = invoke("top", *source, "--json")
        errors = [host["error"] for host in json.loads(done.stdout)["unwatched"]]
        assert (done.returncode, "bare" in errors[0], "refused" in errors[1]) == (1, True, True)
    assert daemon.get("groups/train/steps")["samples"] == []
    error_of(daemon.http("GET", "groups/other/ranks"), 404)
