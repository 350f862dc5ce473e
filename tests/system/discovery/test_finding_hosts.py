"""Captures and daemons whose hosts come from a file or from DNS."""

import os
import socket

import yaml

from tests.support.cli import invoke
from tests.support.name_server import name_server
from tests.support.processes import free_address, group_of
from tests.support.waiting import wait_for


def test_capture_takes_a_host_without_its_port(cluster):
    host = f"127.84.71.{os.getpid() % 250 + 1}"
    cluster.enter_context(socket.socket()).bind((host, 8471))  # It is ours, and refuses.
    assert cluster.capture(host).hosts[0]["address"] == f"{host}:8471"


def test_hosts_from_dns_end_up_in_the_order_of_their_processes_ranks(cluster):
    names = cluster.enter_context(name_server())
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
    assert "xbaton doctor @" in invoke("check", daemon.config).stdout
    wait_for(lambda: daemon.get("sessions?schedule=train&state=complete")["sessions"][1:])
    (stuck,) = daemon.get("sessions?schedule=stuck")["sessions"]
    assert stuck["state"] == "pending"
    daemon.config.write_text(yaml.safe_dump({**config, "listen": "127.0.0.1:0", "schedules": []}))
    wait_for(lambda: not daemon.get("schedules")["schedules"])
    daemon.http("POST", f"sessions/{stuck['id']}/stop")
    assert daemon.wait(stuck["id"])["state"] == "cancelled"
    assert "no answer" in daemon.get("groups")["groups"][0]["error"]
    ahead, orphan = daemon.start(group="stuck"), daemon.start(group="stuck")
    daemon.config.write_text(yaml.safe_dump({"listen": "127.0.0.1:0"}))
    wait_for(lambda: not daemon.get("groups")["groups"])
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
    result = cluster.capture(f"@{path}", "--coordinator", daemon.url)
    assert (result.status, [each["address"] for each in result.hosts]) == (0, [host])
