"""Ranges, files of hosts and DNS, for `capture` and for a daemon."""

import os
import socket
import socketserver
import threading

import dns.message
import dns.rcode
import dns.rrset
import pytest
import yaml

from tests.support.processes import free_address, group_of, xbaton
from tests.support.waiting import wait_for
from xbaton import RemoteProfilerSessionManagerOptions
from xbaton._cli.workflows.addresses import with_ports
from xbaton._discovery.lookup import look_up
from xbaton._discovery.members import DiscoveryError
from xbaton._discovery.queries import parse_query, spelling


class NameServer(socketserver.BaseRequestHandler):
    def handle(self):
        content, socket = self.request
        query = dns.message.from_wire(content)
        reply, (question,) = dns.message.make_response(query), query.question
        if (records := self.server.zone.get(str(question.name))) is None:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif records == "broken":
            reply.set_rcode(dns.rcode.SERVFAIL)
        elif values := records.get(question.rdtype.name):
            reply.answer.append(
                dns.rrset.from_text(question.name, 0, "IN", question.rdtype, *values)
            )
        socket.sendto(reply.to_wire(), self.client_address)


@pytest.fixture
def names():
    with socketserver.UDPServer(("127.0.0.1", 0), NameServer) as server:
        server.zone, server.address = {}, f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def listed(text):
    return " ".join(RemoteProfilerSessionManagerOptions(service_addresses=text).service_addresses)


@pytest.mark.parametrize(
    ("text", "addresses"),
    [
        ("n[08-10]:1", "n08:1 n09:1 n10:1"),
        ("n[9-10,3]:1,m:2", "n9:1 n10:1 n3:1 m:2"),
        ("r[1-2]n[0-1].ml:1", "r1n0.ml:1 r1n1.ml:1 r2n0.ml:1 r2n1.ml:1"),
        ("10.0.0.[1-2]:1 [::1]:[5-6]", "10.0.0.1:1 10.0.0.2:1 [::1]:5 [::1]:6"),
    ],
)
def test_a_range_is_written_out(text, addresses):
    assert listed(text) == addresses


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[4-1]:1", "low first"),
        ("n[1-]:1", "bad range"),
        ("n[1,,2]:1", "bad range"),
        ("n[1-4]", "has no port"),
        ("n[0-999999999]:1", "more than 65,536"),
        ("n[0-999]m[0-999]:1", "more than 65,536"),
        ("n[0-40000]:1," * 50, "more than 65,536"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_range_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        listed(text)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("k8s://ml/a.io/name=train,b!=c", "k8s://ml/a.io/name=train,b!=c:8471"),
        ("slurm://42_7:9012", "slurm://42_7:9012"),
        ("dns:///train.ml", "dns://train.ml:8471"),
        ("dns://[::1]/train.ml:1", "dns://[::1]:53/train.ml:1"),
        ("srv://_xbaton._tcp.train", "srv://_xbaton._tcp.train"),
    ],
)
def test_a_spelling_is_filled_in_and_reads_back(text, meant):
    assert spelling(parse_query(text)) == meant
    assert parse_query(meant) == parse_query(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("k8s://ml", "k8s://NAMESPACE/SELECTOR[:PORT]"),
        ("k8s://../app=train", "not a namespace's name"),
        ("slurm://--all", "not a job id"),
        ("slurm://42:0", "port: must be from 1 to 65535"),
        ("dns://ns.example/train", "not an IP address"),
        ("kube://ml/app=train", "write host:port, k8s://"),
        ("@no-such-file", "cannot be read"),
    ],
)
def test_a_bad_spelling_is_bad_input(text, cause, tmp_path):
    done = xbaton("capture", text, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_hosts_may_be_a_launchers(tmp_path, encoding):
    lines = ["# rack 1", "W2 slots=8 max-slots=8", "w2", "", " w[0-1]:9012 # old", "[::1], w9:900"]
    (path := tmp_path / "hosts").write_text("\r\n".join(lines), encoding)
    found = look_up(path)
    assert found.addresses == ("w2:8471", "w0:9012", "w1:9012", "[::1]:8471", "w9:900")
    assert [member.rank for member in found.members] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("content", "addresses"),
    [
        ("w0 slots=8,w1 slots=8", "w0:8471 w1:8471"),
        ("w0 slots = 8;10.0.0.2\tslots=8,max_slots=8, w2", "w0:8471 10.0.0.2:8471 w2:8471"),
        ("w0 gpus=0,1 queue=long", "w0:8471"),
        ("w0:9012 port=2222\nw1 port=22", "w0:9012 w1:8471"),
        ("rank 2=w0 slot=1:0-2,0:1\nrank 0=w1 slot=0\nrank 1 = w0 slot=0", "w1:8471 w0:8471"),
    ],
)
def test_a_setting_costs_no_host(tmp_path, content, addresses):
    (path := tmp_path / "hosts").write_text(content)
    assert " ".join(look_up(path).addresses) == addresses


def test_a_port_left_out_on_the_command_line_is_the_agents():
    typed = ["localhost", "n[1-2,4],[::1] m:1", "grpc://w0", "slurm://1"]
    filled = "localhost:8471", "n[1-2,4]:8471,[::1]:8471,m:1", "grpc://w0:8471", "slurm://1"
    assert with_ports(typed) == filled


def test_capture_takes_a_host_without_its_port(cluster):
    host = f"127.84.71.{os.getpid() % 250 + 1}"
    cluster.enter_context(socket.socket()).bind((host, 8471))  # It is ours, and refuses.
    assert cluster.capture(host).hosts[0]["address"] == f"{host}:8471"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("w0\nw1 8471", "line 2: 8471 is no host"),
        ("w0:8", "line 1: .* a count of processes"),
        ("# w0", "lists no hosts"),
        ("w0 port=9012", "line 1: port=9012 could be the agent's port or SSH's; write w0:9012"),
        ("w0 ansible_host=10.0.0.1", "ansible_host=10.0.0.1 is not read"),
        ("w0 queue=long,w1", "queue=long,w1 may run into a host"),
        ("w0 slots= w1", "slots=w1 is not a count"),
        (" hosts = w0", "hosts=w0 follows no host"),
    ],
)
def test_a_bad_file_of_hosts_is_refused(tmp_path, content, cause):
    (path := tmp_path / "hosts").write_text(content)
    with pytest.raises(DiscoveryError, match=cause):
        look_up(path)


def test_dns_gives_every_address_and_every_target_with_10_after_9(names):
    targets = ["0 0 1 w10.job.", "9 0 2 w9.job.", "0 0 3 w11.job."]
    names.zone |= {"job.": {"A": ["127.0.0.10", "127.0.0.9"], "AAAA": ["::1"], "SRV": targets}}
    names.zone |= {"w9.job.": {"AAAA": ["::1"]}, "w10.job.": {"A": ["127.0.0.10"]}, "x.": "broken"}

    def find(scheme, name):
        return look_up(parse_query(f"{scheme}://{names.address}/{name}"))

    assert find("dns", "job:7").addresses == ("127.0.0.9:7", "127.0.0.10:7")
    services = find("srv", "job")
    assert services.addresses == ("[::1]:2", "127.0.0.10:1")
    assert [member.node for member in services.absent] == ["w11.job"]
    for scheme, name, cause in (
        ("srv", "w9.job", "no SRV"),
        ("dns", "y", "no A"),
        ("dns", "x", "FAIL"),
    ):
        with pytest.raises(DiscoveryError, match=cause):
            find(scheme, name)


def test_hosts_from_dns_end_up_in_the_order_of_their_processes_ranks(cluster, names):
    port = free_address().split(":")[1]
    names.zone["job."] = {"A": ["127.0.0.2", "127.0.0.3"]}
    for ip, rank in ("127.0.0.2", "1"), ("127.0.0.3", "0"):
        agent = cluster.agent(name=f"w{rank}", listen=f"{ip}:{port}")
        cluster.run("python", socket=agent.socket, env={"RANK": rank, "WORLD_SIZE": "2"})
    result = cluster.capture(f"dns://{names.address}/job:{port}", f"127.0.0.2:{port}", "--wait=1m")
    assert (result.status, [host["name"] for host in result.hosts]) == (0, ["w0", "w1"])


def test_a_session_has_the_hosts_of_its_start_and_a_sample_is_drawn_from_those(cluster, fake):
    first, second, third = (fake().address for _ in range(3))
    (path := cluster.folder / "hosts").write_text(first)
    daemon = cluster.daemon({"groups": {"train": {"file": "hosts"}}, "limits": {"max_hosts": 2}})
    running = daemon.start(duration_ms=0)
    wait_for(lambda: daemon.get(f"sessions/{running}")["state"] == "running")
    queued, sampled = daemon.start(), daemon.start(sample=1)
    path.write_text(f"{second}\n{third}")
    daemon.http("POST", f"sessions/{running}/stop")

    def hosts(session_id):
        return [host["address"] for host in daemon.wait(session_id)["hosts"]]

    assert (hosts(running), hosts(queued)) == ([first], [second, third])
    assert hosts(sampled) in ([second], [third])
    assert daemon.wait(sampled)["warnings"] == ["a sample of 1 of the 2 hosts was asked"]
    path.write_text(f"{first}\n{second}\n{third}")
    assert daemon.capture()["errors"] == ["the group has 3 hosts, and limits.max_hosts is 2"]


def test_a_look_up_that_hangs_holds_up_only_its_own_sessions(cluster, fake):
    os.mkfifo(cluster.folder / "dead-mount")
    config = group_of(fake())
    config["groups"]["stuck"] = {"file": "dead-mount"}
    options = {"profiler_options": {"duration_ms": 50}}
    config["schedules"] = [
        {"name": name, "group": name, "every": "1s", "options": options}
        for name in ("stuck", "train")
    ]
    daemon = cluster.daemon(config)
    assert "xbaton doctor @" in xbaton("check", daemon.config).stdout
    wait_for(lambda: daemon.get("sessions?schedule=train&state=complete")["sessions"][1:])
    (stuck,) = daemon.get("sessions?schedule=stuck")["sessions"]
    assert stuck["state"] == "pending"
    daemon.http("POST", f"sessions/{stuck['id']}/stop")
    assert daemon.wait(stuck["id"])["state"] == "cancelled"
    assert "no answer" in daemon.get("groups")["groups"][0]["error"]
    ahead, orphan = daemon.start(group="stuck"), daemon.start(group="stuck")
    daemon.config.write_text(yaml.safe_dump({"listen": "127.0.0.1:0"}))
    wait_for(lambda: not daemon.get("groups")["groups"])
    for session in daemon.get("sessions?schedule=stuck")["sessions"]:
        daemon.http("POST", f"sessions/{session['id']}/stop")
    daemon.http("POST", f"sessions/{ahead}/stop")
    assert "its group is no longer looked up" in daemon.wait(orphan)["errors"][0]
    daemon.process.terminate()
    assert daemon.process.wait() == 0


def test_a_caller_cannot_have_a_daemon_look_anything_up_or_stray_by_a_range(cluster, fake):
    (path := cluster.folder / "hosts").write_text(host := fake().address)
    daemon = cluster.daemon({"allowed_addresses": ["127.0.0.0/31"]})
    for text in f"@{path}", "slurm://1", "k8s://ml/a=b", "dns://localhost:1", "127.0.0.[1-2]:1":
        assert daemon.http("POST", "sessions", {"service_addresses": [text]}).status == 422
    for body in {"file": str(path)}, {"group": {"file": str(path)}}, {"service_addresses": []}:
        assert daemon.http("POST", "sessions", body).status == 422
    # The command looks it up itself, and sends addresses.
    done = xbaton("capture", f"@{path}", "--coordinator", daemon.url, "--duration=400ms")
    assert (done.returncode, host in done.stdout) == (0, True)
