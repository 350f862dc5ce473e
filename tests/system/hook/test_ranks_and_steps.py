"""Which processes count, and recording the same steps on each."""

import signal
import sys

import pytest

from tests.support.faults import late_orders
from tests.support.processes import free_address, group_of, xbaton
from tests.support.traces import events_of, load, step_numbers
from tests.support.waiting import wait_for
from xbaton import Client
from xbaton_agent._hook.journal import Journal
from xbaton_agent._hook.steps import StepCounter

IS_RECORDING = "__import__('xbaton_agent').is_recording()"


def place(rank, world_size, local):
    return {"RANK": str(rank), "WORLD_SIZE": str(world_size), "LOCAL_WORLD_SIZE": str(local)}


def lock_step(cluster, ranks):
    agents = [cluster.agent(name=f"w{rank}") for rank in range(ranks)]
    rendezvous = free_address()
    jobs = []
    for rank, agent in enumerate(agents):
        command = [sys.executable, "-m", "xbaton._demo.plain_job", rank, ranks, rendezvous, 10]
        jobs.append(cluster.run(*command, socket=agent.socket, env=place(rank, ranks, 1)))
    for job, agent in zip(jobs, agents, strict=True):
        job.wait_until_ready()
        agent.wait_for_sources()
    return agents


def test_a_rank_missing_from_its_host_is_an_error_and_one_elsewhere_a_warning(cluster):
    agent = cluster.agent(name="w7")
    cluster.run("python", socket=agent.socket, env=place(2, 8, 2)).wait_until_ready()
    agent.wait_for_sources()
    alone = cluster.capture(agent)
    assert (alone.status, alone.manifest["warnings"]) == (3, [])
    assert "w7 runs 2 ranks, but only 1 attached" in alone.manifest["errors"][0]
    waiting = cluster.start_capture(agent, "--wait", "60s")
    cluster.run("python", socket=agent.socket, env=place(3, 8, 2))
    both = waiting.result()
    assert both.status == 0
    assert [(each["name"], each["rank"]) for each in both.sources] == [
        ("w7-rank2", 2),
        ("w7-rank3", 3),
    ]
    assert both.manifest["warnings"][0].endswith("not asked for: 0-1, 4-7")


def test_a_process_that_is_killed_or_frozen_is_named_and_its_peer_is_kept(cluster):
    agent = cluster.agent(flags=["--sample-stacks"])
    jobs = [cluster.run("python", socket=agent.socket, env=place(r, 3, 3)) for r in range(3)]
    for job in jobs:
        job.wait_until_ready()
    agent.wait_for_sources(6)
    jobs[2].process.send_signal(signal.SIGSTOP)
    capture = cluster.start_capture(agent, duration="0")
    wait_for(lambda: jobs[1].tell(IS_RECORDING) == "True")
    jobs[1].process.kill()
    wait_for(lambda: "has not answered" in agent.log.read_text())
    capture.process.send_signal(signal.SIGINT)
    result = capture.result()
    sources = {source["name"].removeprefix("host-"): source for source in result.sources}
    assert [sources[f"rank{r}"]["status"] for r in range(3)] == ["ok", "lost", "unreachable"]
    assert result.status == 3
    (warning,) = [text for text in sources["rank2-stacks"]["warnings"] if "stood still" in text]
    assert "worker.py:" in warning


def test_stacks_show_where_a_job_that_says_nothing_is_stuck(cluster):
    plain, sampling = cluster.agent(), cluster.agent(flags=["--sample-stacks"])
    code = "import time\ndef fetch(): time.sleep(600)\nprint('ready', flush=True); fetch()"
    for agent in plain, sampling:
        cluster.run(sys.executable, "-c", code, socket=agent.socket).wait_until_ready()
    sampling.wait_for_sources()
    result = cluster.capture(plain, sampling, duration="1s")
    assert "none has used PyTorch" in result.hosts[0]["warnings"][0]
    assert "in fetch (<string>:2), called by <module>" in " ".join(result.hosts[1]["warnings"])
    (stacks,) = [source for source in result.sources if source["kind"] == "stacks"]
    names = {event.name for event in events_of(load(result.root / stacks["file"]))}
    assert names == {"<module>", "fetch"}


def test_a_forked_child_is_a_source_only_once_it_works(cluster):
    agent = cluster.agent()
    code = """if True:
        import os, sys, time, xbaton_agent
        with xbaton_agent.span("set up"):
            works = os.fork() == 0
            if not works and os.fork() == 0:
                os._exit(len(sys.stdin.read()))
        parent = os.getppid()
        while not works or os.getppid() == parent:
            with xbaton_agent.span("child" if works else "parent"):
                time.sleep(0.01)"""
    cluster.run(sys.executable, "-c", code, socket=agent.socket)
    agent.wait_for_sources(2)
    result = cluster.capture(agent)
    spans = [{e.name for e in events_of(load(path)) if "spans" in e.line} for path in result.files]
    assert (result.status, spans) == (0, [{"parent"}, {"child"}])


def test_ranks_that_get_the_order_late_record_the_same_steps_or_report_a_miss(cluster):
    agents = lock_step(cluster, 3)
    paths = [
        cluster.enter_context(late_orders(a, s)) for a, s in zip(agents, (0, 0.1, 0.3), strict=True)
    ]
    result = cluster.capture(*paths, "--steps", 5, duration=None)
    wanted = list(range(result.manifest["first_step"], result.manifest["first_step"] + 5))
    assert result.status == 0
    assert [step_numbers(path) for path in result.files] == [wanted] * 3
    too_late = cluster.enter_context(late_orders(agents[2], 3))
    result = cluster.capture(*agents[:2], too_late, "--steps", 5, duration=None)
    assert (result.status, result.statuses) == (3, ["ok", "ok", "timed_out"])
    assert f"it missed step {result.manifest['first_step']}" in result.hosts[2]["errors"][0]


def test_what_counts_no_steps_records_while_the_others_make_theirs(cluster, jobs):
    (stepping,), idle = lock_step(cluster, 1), cluster.agent(name="idle")
    result = cluster.capture(stepping, jobs[0], idle, "--steps", 20, duration=None)
    ours, stock, _ = result.sources
    assert (result.status, ours["steps"], stock["steps"]) == (0, 20, None)
    assert stock["start_ns"] < ours["start_ns"] < ours["stop_ns"] < stock["stop_ns"]
    assert "it counts no steps" in stock["warnings"][0]
    refused = cluster.capture(jobs[0], "--steps", 2, duration=None)
    assert (refused.status, refused.manifest["errors"][0][:23]) == (1, "no process counts steps")
    assert xbaton("capture", "a:1", "--steps", 2, "--duration", "1s").returncode == 2


def test_steps_through_the_api_the_client_and_a_schedule(cluster):
    agents = lock_step(cluster, 2)
    schedule = {"name": "often", "group": "train", "every": "2s", "options": {"steps": 2}}
    daemon = cluster.daemon(group_of(*agents) | {"schedules": [schedule]})
    manifest = Client(daemon.url).start("train", steps=4).wait()
    assert [host["sources"][0]["steps"] for host in manifest["hosts"]] == [4, 4]
    scheduled, *_ = wait_for(
        lambda: daemon.get("sessions?schedule=often&state=complete")["sessions"]
    )
    assert [host["sources"][0]["steps"] for host in scheduled["hosts"]] == [2, 2]
    both = {"group": "train", "steps": 2, "profiler_options": {"duration_ms": 500}}
    refusal = daemon.http("POST", "sessions", both)
    assert (refusal.status, b"keep one" in refusal.content) == (422, True)


class Optimizer:
    pass


@pytest.mark.parametrize(
    ("calls", "counted"),
    [("ababab", 3), ("a" + "b" * 17, 3), ("aa.a.a.", 3), ("abcabc", 2)],
    ids=["two optimizers", "a new phase", "step() takes over", "one for each parameter"],
)
def test_each_step_counts_once(calls, counted):
    steps, optimizers = StepCounter(Journal()), {name: Optimizer() for name in "abc"}
    for name in calls:
        steps.count(optimizers.get(name))
    assert steps.current == counted
