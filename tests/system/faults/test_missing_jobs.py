"""An agent that is up, while its job is gone or cannot reach it."""

import shutil
import signal
import stat

from tests.support.aftermath import Host, check_manifest, wait_until_frozen
from tests.support.cli import invoke
from tests.support.processes import free_address, group_of
from tests.support.waiting import wait_for


def kill_job(host):
    host.job.process.kill()
    wait_for(lambda: [source.status for source in host.agent.sources()] == ["unreachable"])


def test_a_job_that_died_is_flagged_everywhere_until_another_attaches(cluster):
    host, idle, orphan = Host.start(cluster, "w0"), cluster.agent(), cluster.agent(free_address())
    daemon = cluster.daemon({**group_of(host, idle, orphan), "agents": {"track_every": "100ms"}})
    kill_job(host)

    def hosts():
        return daemon.get("groups")["groups"][0]["hosts"]

    wait_for(lambda: [each["status"] for each in hosts()] == ["unreachable", "ok", "unreachable"])
    cause = f"its job is gone: worker.py (pid {host.job.process.pid})"
    assert (cause in hosts()[0]["error"], hosts()[0]["sources"]) == (True, 0)
    assert "no job is attached" in hosts()[1]["warning"]
    assert daemon.metric("xbaton_host_up") == 3

    doctor = invoke("doctor", host.address)
    assert (doctor.returncode, cause in " ".join(doctor.stdout.split())) == (1, True)

    result = cluster.capture(host)
    check_manifest(result)
    assert (result.manifest["state"], result.statuses) == ("partial", ["unreachable"])
    assert [cause in text for text in result.hosts[0]["errors"]] == [True]

    waiting = cluster.start_capture(host, "--wait", "5m")
    waiting.wait_until_it_says("waiting")
    host.restart_job(cluster)
    assert waiting.result().manifest["state"] == "complete"
    wait_for(lambda: hosts()[0]["status"] == "ok")


def test_a_job_attaches_after_the_sockets_folder_was_removed(cluster):
    folder = cluster.new_socket().with_name("run")
    folder.mkdir()
    folder.chmod(0o751)
    agent = cluster.agent(socket=folder / "agent.sock")
    folder.rename(folder.with_name("removed"))
    cluster.run("python", socket=agent.socket)
    agent.wait_for_sources()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o751


def test_a_socket_that_cannot_be_made_again_is_flagged_while_that_lasts(cluster):
    host = Host.start(cluster, "w0")
    (obstacle := host.agent.socket.with_name("file")).touch()
    obstacle.replace(host.agent.socket)
    result = cluster.capture(host)
    assert result.manifest["state"] == "partial"
    assert "no job can attach" in result.hosts[0]["errors"][0]
    assert [source["status"] for source in result.sources] == ["unreachable", "ok"]
    assert invoke("doctor", host.address).returncode == 1
    host.agent.socket.unlink()
    assert cluster.capture(host).manifest["state"] == "complete"


def test_an_agent_leaves_alone_the_socket_that_another_made_in_its_place(cluster):
    first = cluster.agent()
    first.process.send_signal(signal.SIGSTOP)
    wait_until_frozen(first)
    shutil.rmtree(first.socket.parent)
    second = cluster.agent(socket=first.socket)
    first.process.send_signal(signal.SIGCONT)
    assert "another agent is listening" in cluster.capture(first).hosts[0]["errors"][0]
    first.process.terminate()
    first.process.wait()
    assert second.socket.is_socket()
    assert "made again" not in second.log.read_text()
