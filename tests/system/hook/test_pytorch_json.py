"""PyTorch's own JSON is kept beside each XSpace, for the tools that read it."""

import gzip
import json

import pytest

from tests.support.hooked import record, record_steps
from tests.support.processes import Cluster
from tests.support.traces import events_of, load

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Three agents and their jobs. Only the first knows its rank, and the last has a loader."""
    with Cluster(tmp_path_factory.mktemp("ranks")) as cluster:
        agents = [cluster.agent(name=f"w{number}") for number in range(3)]
        slurm = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}
        jobs = [
            cluster.run("pytorch", socket=agents[0].socket, env=slurm),
            cluster.run("pytorch", socket=agents[1].socket),
            cluster.run("pytorch", "--loaders", "spawn", socket=agents[2].socket),
        ]
        yield agents, [job.wait_until_ready() for job in jobs]


def json_of(result, source):
    return json.loads(gzip.decompress((result.root / source["kineto_file"]).read_bytes()))


def test_it_agrees_with_the_xspace(cluster, ranks):
    agent, job = (each[-1] for each in ranks)
    result = record_steps(cluster, job, agent, 2)
    (source,) = result.sources
    trace = json_of(result, source)
    theirs = sorted(
        trace["baseTimeNanoseconds"] + round(event["ts"] * 1000)
        for event in trace["traceEvents"]
        if event["name"] == "aten::addmm"
    )
    events = events_of(load(result.files[0]))
    ours = sorted(event.start_ns for event in events if event.name == "aten::addmm")
    assert len(ours) == 2 * 2
    assert theirs == pytest.approx(ours, abs=2, rel=0)
    assert not agent.spooled()


def test_it_has_the_ranks_and_steps_that_its_tools_need(cluster, ranks):
    agents, jobs = ranks
    result = record(cluster, jobs, *agents)
    traces = [json_of(result, source) for source in result.sources]
    for source, trace in zip(result.sources, traces, strict=True):
        events = trace["traceEvents"]
        losses = [event["ts"] for event in events if event["name"] == "aten::randn"]
        steps = {
            event["name"]: sum(0 <= at - event["ts"] < event["dur"] for at in losses)
            for event in events
            if event["name"].startswith("ProfilerStep#")
        }
        numbers = range(source["first_step"], source["first_step"] + source["steps"])
        assert steps == {f"ProfilerStep#{number}": 1 for number in numbers}
    assert [trace["distributedInfo"]["rank"] for trace in traces] == [1, 2, 3]
    assert [source["kineto_rank"] for source in result.sources] == [None, 2, 3]
