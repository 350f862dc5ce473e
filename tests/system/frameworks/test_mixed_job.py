"""PyTorch under torchrun, JAX and plain Python in one session, each host with a wrong clock."""

import gzip
import json
import sys
from pathlib import Path

import pytest

from tests.support.hooked import wall_minus_monotonic_ns
from tests.support.processes import HERE, skewed
from tests.support.traces import load, mark_errors_ns, xprof_overview, xprof_rows

pytestmark = pytest.mark.heavy

OFFSETS_NS = {"torch": 2_500_000_000, "jax": -700_000_000, "plain": 250_000_000}
# torchrun's store listens on every interface, so the job gets a network of its own.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def test_all_are_captured_with_their_ranks_and_xprof_shows_them_aligned(
    cluster, skewclock, program
):
    program("unshare"), program("ip")
    clocks = {name: skewed(skewclock, offset_ns) for name, offset_ns in OFFSETS_NS.items()}
    agents = {name: cluster.agent(name=name, env=clock) for name, clock in clocks.items()}
    torchrun = [
        Path(sys.executable).with_name("torchrun"),
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    commands = {
        "torch": [*ISOLATED, *torchrun, HERE / "worker.py", "pytorch", "--loaders", "fork"],
        "jax": ["jax"],
        "plain": ["python"],
    }
    jobs = {
        name: cluster.run(
            *command, socket=agents[name].socket, env=clocks[name] | {"GLOO_SOCKET_IFNAME": "lo"}
        )
        for name, command in commands.items()
    }
    cluster.callback(jobs["torch"].process.wait)
    cluster.callback(jobs["torch"].process.terminate)  # Only torchrun can end its workers.
    for job in jobs["torch"], *jobs.values():
        job.wait_until_ready()
    result = cluster.capture(*agents.values(), "--wait", "30s", duration="1s")

    names = ["torch-rank0", "torch-rank1", "jax", "plain"]
    assert (result.status, [source["name"] for source in result.sources]) == (0, names)
    bound_ns = max(host["clock_bound_ns"] for host in result.hosts)
    truth_ns = wall_minus_monotonic_ns()
    errors_ns = mark_errors_ns(load(result.merged), truth_ns)
    assert max(abs(errors_ns[name]) for name in names) < bound_ns + 200_000, errors_ns

    zeros_us = {}
    for row, events in xprof_rows(result.merged).items():
        if marks := [event for event in events if event["name"].startswith("mark ")]:
            zeros_us[row] = min(mark["ts"] - int(mark["name"][5:]) / 1000 for mark in marks)
    assert sorted(zeros_us) == sorted(f"/host:CPU [{name}]" for name in names)
    assert max(zeros_us.values()) - min(zeros_us.values()) < 2 * bound_ns / 1000 + 200
    assert float(xprof_overview(result.files[:2])["steptime_ms_average"]) > 10

    for rank, source in enumerate(result.sources[:2]):
        trace = json.loads(gzip.decompress((result.root / source["kineto_file"]).read_bytes()))
        assert trace["distributedInfo"]["rank"] == source["rank"] == rank
        assert "gloo:all_reduce" in {event["name"] for event in trace["traceEvents"]}
        marks = [event for event in trace["traceEvents"] if event["name"].startswith("mark ")]
        zero_ns = min(round(mark["ts"] * 1000) - int(mark["name"][5:]) for mark in marks)
        assert abs(trace["baseTimeNanoseconds"] + zero_ns - truth_ns) < bound_ns + 200_000
