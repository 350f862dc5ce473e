"""Tokens that are limited to some groups. tests/sim/test_tenants.py has those of jobs."""

import re
import time

import pytest

from tests.support.api import bearer, error_of, skipping_analyses
from tests.support.processes import Cluster
from xbaton._daemon.api import tickets

NO_SESSION = "20270101-000000-aaaaa"
# Any other route must have a session or a group in its path, or refuse a limited token.
FILTERED = {"sessions", "groups", "jobs", "nodes", "schedules", "status", "alertmanager"}
QUERIES = {"timeline": "?source=host", "diff": f"?before={NO_SESSION}"}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """It has the groups `ours` and `secret`, and one session of each and one of neither."""
    with Cluster(tmp_path_factory.mktemp("scopes")) as cluster:
        agents = {name: cluster.agent() for name in ("ours", "secret")}
        config = {
            "groups": {name: {"service_addresses": [it.address]} for name, it in agents.items()},
            "schedules": [{"name": name, "group": name, "every": "100d"} for name in agents],
            "triggers": [{"name": name, "group": name} for name in agents],
            "tokens": [{"name": "team", "env": "TEAM", "groups": ["ours"]}],
        }
        env = {"XBATON_API_TOKEN": "admin", "TEAM": "team"}
        daemon = cluster.daemon(skipping_analyses(config), env=env)
        daemon.secret_address, daemon.ids = agents["secret"].address, {}
        by_address = {"service_addresses": [daemon.secret_address]}
        for name in *agents, None:
            body = {"since_ms": "1m", **({"group": name} if name else by_address)}
            headers = {"Idempotency-Key": str(name), **bearer("admin")}
            daemon.ids[name] = daemon.http("POST", "sessions", body, headers).json["id"]
            daemon.http("GET", f"sessions/{daemon.ids[name]}/events", headers=bearer("admin"))
        yield daemon


def as_team(daemon, method, path, body=None, **headers):
    body = body if body or method == "GET" else {}
    return daemon.http(method, path, body, bearer("team") | headers)


def routes(daemon, pattern):
    paths = daemon.get("/openapi.json")["paths"].items()
    found = [(verb.upper(), path) for path, verbs in paths for verb in verbs]
    return [(verb, path) for verb, path in found if re.match(pattern, path)]


@pytest.mark.parametrize("hidden", ["secret", None])
def test_anothers_session_answers_on_every_route_as_if_it_did_not_exist(daemon, hidden):
    found = routes(daemon, r"/api/v1/sessions/\{id\}")
    assert len(found) >= 15
    for method, pattern in found:
        path = pattern.replace("{name}", "host") + QUERIES.get(pattern.rpartition("/")[2], "")
        theirs, missing = (
            error_of(as_team(daemon, method, path.replace("{id}", each)), 404)
            for each in (daemon.ids[hidden], NO_SESSION)
        )
        assert theirs == missing
    assert as_team(daemon, "GET", f"sessions/{daemon.ids['ours']}").status == 200


def test_anothers_group_is_not_found_on_any_route_nor_named(daemon):
    found = routes(daemon, r"/api/v1/(groups|schedules)/\{name\}")
    assert len(found) >= 5
    for method, path in found:
        error = error_of(as_team(daemon, method, path.replace("{name}", "secret")), 404)
        assert error["message"].endswith("s are ours")
        assert as_team(daemon, method, path.replace("{name}", "ours")).status in (200, 202)


def test_every_other_route_hides_what_is_anothers_or_refuses(daemon):
    secrets = "secret", daemon.secret_address, daemon.ids["secret"], daemon.ids[None]
    for method, path in routes(daemon, r"(/api/[^{]*|/metrics)$"):
        reply = as_team(daemon, method, path)
        assert (reply.status == 403) == (path.rpartition("/")[2] not in FILTERED), path
        assert not [each for each in secrets if each.encode() in reply.content], path
    assert daemon.ids["ours"].encode() in as_team(daemon, "GET", "sessions").content
    assert as_team(daemon, "GET", "sessions?group=secret").json["sessions"] == []


def test_a_limited_token_starts_sessions_of_its_own_groups_only(daemon):
    alert = {"status": "firing", "labels": {"group": "secret"}, "startsAt": "2027-01-01T00:00:00Z"}
    for path, body in (
        ("sessions", {"group": "secret"}),
        ("sessions", {"Group": "secret"}),
        ("sessions", {"service_addresses": [daemon.secret_address]}),
        ("alertmanager", {"alerts": [alert]}),
    ):
        (fault,) = error_of(as_team(daemon, "POST", path, body), 422)["fields"]
        assert fault["field"] == "group"


def test_anothers_idempotency_key_neither_shows_its_session_nor_blocks_ours(daemon):
    key = {"Idempotency-Key": "secret"}
    error_of(as_team(daemon, "POST", "sessions", {"since_ms": "1m", "group": "secret"}, **key), 422)
    ours = as_team(daemon, "POST", "sessions", {"since_ms": "1m", "group": "ours"}, **key)
    assert ours.json["group"] == "ours"


def test_anothers_session_cannot_be_the_earlier_side_of_a_comparison(daemon):
    path = f"sessions/{daemon.ids['ours']}/diff?before={daemon.ids['secret']}"
    assert "no such session" in error_of(as_team(daemon, "GET", path), 404)["message"]


def test_a_ticket_that_its_holder_signs_for_anothers_session_opens_nothing(daemon):
    def download(session_id):
        ticket = tickets.issue("team", session_id, time.time_ns())
        return daemon.http("GET", f"sessions/{session_id}/merged?ticket={ticket}")

    assert "no such session" in error_of(download(daemon.ids["secret"]), 404)["message"]
    assert b"no such session" not in download(daemon.ids["ours"]).content
