from datetime import UTC, datetime

import grpc
import pytest
import trustme

from tests.support.aftermath import Host, check_aftermath
from tests.support.cli import invoke
from tests.support.waiting import wait_for


@pytest.fixture
def tls(tmp_path):
    """Flags for one end, by the name of its authority."""
    authorities = {"ours": trustme.CA(), "theirs": trustme.CA()}

    def flags(name="127.0.0.1", *, signer="ours", trusts="ours", **validity):
        folder = tmp_path / f"tls-{len(list(tmp_path.glob('tls-*')))}"
        folder.mkdir()
        words = []
        if name:
            leaf = authorities[signer].issue_cert(name, **validity)
            leaf.cert_chain_pems[0].write_to_path(folder / "cert.pem")
            leaf.private_key_pem.write_to_path(folder / "key.pem")
            words += ["--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"]
        if trusts:
            authorities[trusts].cert_pem.write_to_path(folder / "ca.pem")
            words += ["--tls-ca", folder / "ca.pem"]
        return words

    return flags


EXPIRED = {
    "not_before": datetime(2020, 1, 1, tzinfo=UTC),
    "not_after": datetime(2021, 1, 1, tzinfo=UTC),
}


def denial(result):
    assert result.statuses == ["denied"], result.hosts
    return result.hosts[0]["errors"][0]


def test_only_the_right_token_is_admitted_and_it_is_never_written_down(cluster):
    (cluster.folder / "token").write_bytes("s3cret-value\r\n".encode("utf-16"))
    agent = cluster.agent(flags=["--token-file", "token"])
    assert "wants a token" in denial(cluster.capture(agent))
    assert "refused our token" in denial(cluster.capture(agent, env={"XBATON_TOKEN": "wrong"}))
    assert cluster.capture(agent, env={"XBATON_TOKEN": "s3cret-value"}).statuses == ["ok"]
    wait_for(lambda: not list(agent.spool.iterdir()))
    written = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert not any(b"s3cret-value" in path.read_bytes() for path in written)


def test_mutual_tls_admits_only_our_own_and_says_which_side_is_wrong(cluster, tls):
    agent = cluster.agent(flags=tls())
    assert cluster.capture(agent, *tls("coordinator")).statuses == ["ok"]
    assert "it speaks TLS" in denial(cluster.capture(agent))
    for ours in tls(None), tls("coordinator", signer="theirs"), tls("coordinator", **EXPIRED):
        assert "refused our side" in denial(cluster.capture(agent, *ours))
    assert "not accepted" in denial(cluster.capture(agent, *tls("coordinator", trusts="theirs")))


def test_another_token_or_an_expired_certificate_costs_only_that_host(cluster, tls):
    (cluster.folder / "ours").write_text("one-token")
    (cluster.folder / "theirs").write_text("another-token")
    ours = [*tls(), "--token-file", "ours"]
    healthy = Host.start(cluster, "healthy", is_in_reach=False, flags=ours)
    other_token = cluster.agent(flags=[*tls(), "--token-file", "theirs"])
    expired = cluster.agent(flags=[*tls(**EXPIRED), "--token-file", "ours"])
    result = cluster.capture(healthy, other_token, expired, *ours, "--wait", "1m")
    assert result.statuses == ["ok", "denied", "denied"]
    assert "refused our token" in result.hosts[1]["errors"][0]
    assert "has expired" in result.hosts[2]["errors"][0]
    check_aftermath(cluster, result, healthy, flags=ours)


def test_agents_may_share_one_name_in_their_certificate(cluster, tls):
    agent = cluster.agent(flags=tls("agents.example", trusts=None))
    assert "--tls-server-name" in denial(cluster.capture(agent, *tls(None)))
    assert cluster.capture(agent, *tls(None), "--tls-server-name", "agents.example").statuses == [
        "ok"
    ]


def test_with_tls_a_bare_server_is_flagged_and_a_plain_agent_is_refused(cluster, tls, jobs):
    result = cluster.capture(cluster.agent(flags=tls()), jobs[0], cluster.agent(), *tls())
    assert result.statuses == ["ok", "ok", "denied"]
    assert "plain text" in result.hosts[1]["warnings"][0]
    assert "runs without TLS" in result.hosts[2]["errors"][0]


@pytest.mark.parametrize("listen", ["0.0.0.0:8471", "[::]:8471", "w0:8471"])
def test_an_agent_is_closed_by_default(listen, tls, monkeypatch):
    monkeypatch.setattr(grpc.aio, "server", lambda **_: None)  # Nothing can listen, come what may.
    for flags in [], tls(trusts=None):
        done = invoke("agent", "--listen", listen, *flags)
        assert (done.returncode, "--insecure" in done.stderr) == (2, True)


def test_unusable_credentials_are_refused_at_the_start(tmp_path, tls):
    (tmp_path / "empty").write_text("\n")
    first, second = tls(), tls()
    for flags, cause in (
        (["--token-file", tmp_path / "empty"], "a token is one word"),
        (first[:2], "go together"),
        (first[:2] + second[2:4], "with its own unencrypted key"),
        (first[4:], "needs the agent's own --tls-cert"),
    ):
        done = invoke("agent", "--listen", "127.0.0.1:0", *flags)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
