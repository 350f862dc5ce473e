import json
import time

import pytest
import trustme

from tests.support.api import bearer, skipping_analyses
from tests.support.cli import invoke
from tests.support.faults import Receiver
from tests.support.processes import XBATON, Daemon, group_of
from tests.support.waiting import wait_for
from xbaton import Client, CoordinatorError
from xbaton._daemon.api import tickets


def refusal_to_start(cluster, config):
    """Run `xbaton serve` with this YAML, and return its exit status and its standard error."""
    (path := cluster.folder / "refused.yaml").write_text(config)
    child = cluster.start(Daemon, [XBATON, "serve", "--config", path], None)
    status, errors = child.process.wait(), child.log.read_text()
    assert "Traceback" not in errors
    return status, errors


def test_tokens_give_their_access_the_log_says_who_and_no_secret_is_written(cluster, fake):
    secrets = {"alice": "alice-secret", "agents": "agents-secret"}
    for name, token in secrets.items():
        (cluster.folder / name).write_text(f"{token}\n")
    receiver = fake(Receiver, statuses=[400])
    config = {
        **group_of(cluster.agent(flags=["--token-file", "agents"])),
        "tokens": [{"name": "alice", "file": "alice"}],
        "agents": {"token_file": "agents"},
        "webhook": {"url": receiver.url},
    }
    daemon = cluster.daemon(config, env={"XBATON_API_READ_TOKEN": "reader-secret"})
    for method, path in (
        ("GET", "sessions"),
        ("POST", "sessions"),
        ("GET", "/metrics"),
        ("GET", "groups"),
    ):
        for headers in (
            {},
            bearer("wrong-secret"),
            bearer("agents-secret"),
            {"Authorization": "alice-secret"},
        ):
            assert daemon.http(method, path, headers=headers).status == 401
    assert [daemon.http("GET", path).status for path in ("/healthz", "/readyz")] == [200, 200]

    session = Client(daemon.url, token="alice-secret").start("train", duration="400ms")
    reader = Client(daemon.url, token="reader-secret")
    assert reader.session(session.id).wait()["state"] == "complete"
    path = f"sessions/{session.id}"
    for method, route in (
        ("POST", "sessions"),
        ("DELETE", path),
        ("PATCH", path),
        ("POST", f"{path}/stop"),
        ("POST", f"{path}/gather"),
    ):
        assert daemon.http(method, route, {}, bearer("reader-secret")).status == 403

    (asked,) = daemon.logged("was asked for")
    assert (asked["by"], asked["group"], asked["session"]) == (
        "alice at 127.0.0.1",
        "train",
        session.id,
    )
    assert session.manifest()["requested_by"] == "alice at 127.0.0.1"
    daemon.http("GET", "sessions", headers=bearer("alice-secret\x01"))
    wait_for(lambda: daemon.logged("webhook was not delivered"))
    written = [daemon.log, *(path for path in daemon.data.rglob("*") if path.is_file())]
    assert not any(b"-secret" in path.read_bytes() for path in written)

    (cluster.folder / "alice").write_text("rotated")
    wait_for(lambda: daemon.http("GET", "sessions", headers=bearer("rotated")).status == 200)
    assert daemon.http("GET", "sessions", headers=bearer("alice-secret")).status == 401


def test_without_tokens_the_agents_token_goes_only_to_configured_hosts(cluster):
    token = {"XBATON_TOKEN": "agents-secret"}
    member, stranger = cluster.agent(env=token), cluster.agent(env=token)
    addresses = [member.address, stranger.address, cluster.agent().address]
    daemon = cluster.daemon(skipping_analyses(group_of(member)), env=token)
    hosts = daemon.capture(service_addresses=addresses)["hosts"]
    assert [host["status"] for host in hosts] == ["ok", "denied", "ok"]
    assert "only to configured hosts" in hosts[1]["errors"][0]
    daemon.kill()

    daemon = cluster.daemon(env=token | {"XBATON_API_TOKEN": "secret"})
    session = Client(daemon.url, token="secret").start(
        duration="400ms", options={"service_addresses": [stranger.address]}
    )
    assert session.wait()["state"] == "complete"


def test_a_ticket_opens_one_sessions_files_for_a_while_on_any_daemon_with_its_token(
    cluster, fake, monkeypatch
):
    daemon = cluster.daemon(skipping_analyses(group_of(fake())))
    own, other = (f"sessions/{daemon.capture()['id']}" for _ in range(2))
    assert daemon.get(f"{own}/ticket") == {"ticket": None}

    def restarted(token):
        daemon.kill()
        return cluster.daemon(env={"XBATON_API_TOKEN": token})

    def status(route, ticket, method="GET"):
        return daemon.http(method, f"{route}?ticket={ticket}").status

    daemon = restarted("secret")
    assert daemon.http("GET", f"{own}/ticket").status == 401
    ticket = daemon.http("GET", f"{own}/ticket", headers=bearer("secret")).json["ticket"]
    daemon = restarted("secret")
    assert [status(f"{own}/{file}", ticket) for file in ("merged", "sources/fake")] == [200, 200]
    for route in f"{other}/merged", own, f"{own}/ticket", f"{own}/analysis", "sessions":
        assert status(route, ticket) == 401
    assert status(own, ticket, "DELETE") == 401

    expired = tickets.issue(
        "secret", own.removeprefix("sessions/"), time.time_ns() - (tickets.LIFE_S + 1) * 10**9
    )
    for wrong in expired, f"9{ticket}", "%C3%A9", "":
        assert status(f"{own}/merged", wrong) == 401
    assert ticket not in daemon.log.read_text()
    daemon = restarted("rotated")
    assert status(f"{own}/merged", ticket) == 401


def test_the_pages_are_open_but_may_load_nothing_and_be_framed_by_nobody(cluster):
    reply = cluster.daemon({}, env={"XBATON_API_TOKEN": "secret"}).http("GET", "/")
    policy = reply.headers["Content-Security-Policy"].split("; ")
    assert {"default-src 'none'", "connect-src 'self'", "frame-ancestors 'none'"} <= set(policy)
    assert (reply.status, "unsafe" in str(policy)) == (200, False)


def test_tls_to_clients_and_mutual_tls_to_agents(cluster):
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(cluster.folder / "ca.pem")
    leaf.cert_chain_pems[0].write_to_path(cluster.folder / "cert.pem")
    leaf.private_key_pem.write_to_path(cluster.folder / "key.pem")
    agent = cluster.agent(
        flags=["--tls-cert", "cert.pem", "--tls-key", "key.pem", "--tls-ca", "ca.pem"]
    )
    pair = {"cert_file": "cert.pem", "key_file": "key.pem"}
    daemon = cluster.daemon(
        skipping_analyses({**group_of(agent), "tls": pair, "agents": {**pair, "ca_file": "ca.pem"}})
    )
    assert daemon.url.startswith("https://")
    (cluster.folder / "key.pem").unlink()  # What is in force does not depend on the files.
    wait_for(lambda: daemon.logged("configuration is refused"))
    with pytest.raises(CoordinatorError, match="certificate verify failed"):
        Client(daemon.url).sessions()
    flags = ["--coordinator", daemon.url, "--tls-ca", "ca.pem", "--json"]
    done = invoke("capture", "--group", "train", "--duration", "400ms", *flags, cwd=cluster.folder)
    assert json.loads(done.stdout)["state"] == "complete"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("listen: 0.0.0.0:8470", "add `tokens`"),
        (
            (
                "profiler_listen: 0.0.0.0:8472\nprofiler_group: a\n"
                "groups: {a: {service_addresses: w:1}}"
            ),
            "cannot authenticate",
        ),
        ("tokens: [{name: a, env: NOT_SET_ANYWHERE}]", "NOT_SET_ANYWHERE is not set"),
        ("tokens: [{name: a, file: nowhere}]", "cannot read the token"),
        ("tls: {cert_file: nowhere, key_file: nowhere}", "not a PEM certificate"),
    ],
)
def test_it_does_not_start_open_or_without_its_secrets(cluster, config, cause):
    status, errors = refusal_to_start(cluster, config)
    assert (status, cause in errors) == (2, True), errors
    assert not (cluster.folder / "data").exists()


def test_a_port_or_a_data_folder_in_use_is_refused(cluster):
    daemon = cluster.daemon({})
    for config, cause in (
        ("listen: 127.0.0.1:0", "another daemon is using"),
        (f"listen: {daemon.url.removeprefix('http://')}\ndata_dir: other", "cannot listen on"),
    ):
        status, errors = refusal_to_start(cluster, config)
        assert (status, cause in errors) == (2, True), errors
