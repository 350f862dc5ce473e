import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version

import grpc
import pytest
import yaml

from tests.support.cli import invoke
from tests.support.faults import FakeProfiler
from tests.support.processes import XBATON, free_address, group_of, skewed
from tests.support.waiting import wait_for
from xbaton_protos.agent_pb2 import PrepareReply

STEPS = ["resolves", "connects", "authenticates", "version", "sources", "clock"]


class CountingProfiler(FakeProfiler):
    calls = 0

    def profile(self, request, context):
        self.calls += 1
        return super().profile(request, context)


@contextmanager
def posing_as_a_later_release(agent, oldest_protocol):
    """Yield the address of a proxy for the agent, which changes the versions that it reports."""
    changes = PrepareReply(version="9.0", protocol=99, oldest_protocol=oldest_protocol)

    class Proxy(grpc.GenericRpcHandler):
        def service(self, call):
            # In protobuf, a field that is appended to a message replaces the earlier value.
            suffix = changes.SerializeToString() if call.method.endswith("/Prepare") else b""
            forward = channel.stream_stream(call.method)
            return grpc.stream_stream_rpc_method_handler(
                lambda requests, _: (reply + suffix for reply in forward(requests))
            )

    with grpc.insecure_channel(agent.address, [("grpc.enable_http_proxy", 0)]) as channel:
        server = grpc.server(ThreadPoolExecutor(4), [Proxy()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(0).wait()


def doctor(*hosts, env=None):
    done = invoke("doctor", *(getattr(each, "address", each) for each in hosts), "--json", env=env)
    return done.returncode, json.loads(done.stdout)["hosts"]


def results(host):
    assert list(host["checks"]) == STEPS
    return " ".join(check["result"] for check in host["checks"].values())


def test_each_fault_is_found_at_its_step_with_its_fix(cluster):
    token = {"XBATON_TOKEN": "right"}
    healthy, idle = cluster.agent(name="w0", env=token), cluster.agent(name="w1", env=token)
    cluster.run("python", socket=healthy.socket).wait_until_ready()
    locked = cluster.agent(env={"XBATON_TOKEN": "other"})
    orphan = cluster.agent(target := free_address(), env=token)
    wait_for(lambda: doctor(healthy, env=token)[1][0]["checks"]["sources"]["result"] == "ok")
    status, hosts = doctor(healthy, idle, closed := free_address(), locked, orphan, env=token)
    assert (status, [host["ok"] for host in hosts]) == (3, [True, True, False, False, False])
    assert [results(host).rpartition(" ")[0] for host in hosts] == [
        "ok ok ok ok ok",
        "ok ok ok ok warning",
        "ok failed skipped skipped skipped",
        "ok ok failed skipped skipped",
        "ok ok ok ok failed",
    ]
    assert hosts[0]["checks"]["version"]["summary"] == version("xbaton")
    assert hosts[0]["checks"]["sources"]["summary"] == "1 python"
    assert abs(hosts[0]["clock_offset_ns"]) <= hosts[0]["clock_bound_ns"]
    shown = invoke("doctor", idle.address, closed, locked.address, orphan.address, env=token).stdout
    for fix in (
        "warning: w1: no job is attached",
        f"start `xbaton agent --listen 0.0.0.0:{closed.split(':')[1]}`",
        "refused our token; give its own with --token-file",
        f"its target {target} takes no connection",
        "1 of 4 hosts passed.",
    ):
        assert fix in shown

    (config := cluster.folder / "daemon.yaml").write_text(yaml.safe_dump(group_of(healthy)))
    assert doctor("--config", config, env=token)[0] == 0
    status, (host,) = doctor("--config", config)
    assert (status, "agents.token_file" in host["checks"]["authenticates"]["fix"]) == (1, True)


def test_no_profiler_is_called_and_a_capture_under_way_is_unharmed(cluster, fake):
    server = fake(CountingProfiler)
    agent = cluster.agent(server)
    status, (behind_agent, bare) = doctor(agent, server)
    assert (status, server.calls) == (0, 0)
    assert behind_agent["checks"]["sources"] == {"result": "ok", "summary": "1 target", "fix": None}
    assert (bare["kind"], results(bare)) == ("server", "ok warning" + " skipped" * 4)
    capture = cluster.start_capture(agent, duration="0")
    wait_for(server.recording.is_set, needs=capture)
    assert doctor(agent, server)[0] == 0
    capture.process.terminate()
    assert capture.result().status == 0


@pytest.mark.parametrize(("oldest_protocol", "result"), [(1, "warning"), (99, "failed")])
def test_another_release_is_a_warning_unless_it_shares_no_protocol(
    cluster, oldest_protocol, result
):
    with posing_as_a_later_release(cluster.agent(), oldest_protocol) as address:
        checks = doctor(address)[1][0]["checks"]
    assert (checks["authenticates"]["result"], checks["version"]["result"]) == ("ok", result)
    assert "upgrade" in checks["version"]["fix"]


@pytest.mark.heavy
def test_a_wrong_clock_is_measured(cluster, skewclock):
    status, (host,) = doctor(cluster.agent(env=skewed(skewclock, 2_500_000_000)))
    assert (status, host["checks"]["clock"]["result"]) == (0, "warning")
    assert abs(host["clock_offset_ns"] - 2_500_000_000) <= host["clock_bound_ns"]


@pytest.mark.heavy
def test_a_name_that_does_not_resolve(program):
    """In an empty network, so that no resolver is asked."""
    isolated = [program("unshare"), "--map-root-user", "--net"]
    command = [*isolated, XBATON, "doctor", "w0.invalid:8471", "192.0.2.1:8471", "--json"]
    named, numbered = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)[
        "hosts"
    ]
    assert results(named) == "failed" + " skipped" * 5
    assert "check its spelling" in named["checks"]["resolves"]["fix"]
    assert "no route to it" in numbered["checks"]["connects"]["fix"]
