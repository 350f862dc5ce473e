"""Which processes count, and recording the same steps on each."""

import signal
import sys
from ast import literal_eval
from statistics import fmean

from tests.support.cli import invoke
from tests.support.failpoints import listener
from tests.support.faults import late_orders
from tests.support.hooked import record, stop, wait_until_recording, wait_until_sampled
from tests.support.processes import HERE, group_of
from tests.support.traces import events_of, load, step_numbers
from tests.support.waiting import wait_for
from xbaton import Client

COUNTING = "python", "--count"
STEPPING_ON_ORDER = sys.executable, HERE / "eventful_job.py", "spans", 1
STEP_COUNTER = "__import__('xbaton_agent')._hook.calls._hook._steps"


def place(rank, world_size, local):
    return {"RANK": str(rank), "WORLD_SIZE": str(world_size), "LOCAL_WORLD_SIZE": str(local)}


def start_ranks(cluster, count, command):
    agents = [cluster.agent(name=f"w{rank}") for rank in range(count)]
    jobs = [
        cluster.run(*command, socket=agent.socket, env=place(rank, count, 1))
        for rank, agent in enumerate(agents)
    ]
    for job, agent in zip(jobs, agents, strict=True):
        job.wait_until_ready()
        agent.wait_for_sources()
    return agents, jobs


def test_a_rank_missing_from_its_host_is_an_error_and_one_elsewhere_a_warning(cluster):
    agent = cluster.agent(name="w7")
    first = cluster.run("python", socket=agent.socket, env=place(2, 8, 2)).wait_until_ready()
    agent.wait_for_sources()
    alone = record(cluster, [first], agent)
    assert (alone.status, alone.manifest["warnings"]) == (3, [])
    assert "w7 runs 2 ranks, but only 1 attached" in alone.manifest["errors"][0]
    waiting = cluster.start_capture(agent, "--wait", "10m", duration="0")
    waiting.wait_until_it_says("waiting")
    second = cluster.run("python", socket=agent.socket, env=place(3, 8, 2)).wait_until_ready()
    for job in first, second:
        wait_until_recording(job)
    both = stop(waiting)
    assert both.status == 0
    assert [(each["name"], each["rank"]) for each in both.sources] == [
        ("w7-rank2", 2),
        ("w7-rank3", 3),
    ]
    assert both.manifest["warnings"][0].endswith("not asked for: 0-1, 4-7")


def test_a_step_that_the_job_has_passed_is_refused(cluster):
    agents, _ = start_ranks(cluster, 1, COUNTING)
    first = cluster.capture(*agents, "--steps", 2, duration=None).manifest["first_step"]
    late = cluster.capture(*agents, "--first-step", first, duration=None)
    assert (late.status, late.manifest["merged"]) == (1, [])
    assert f"so step {first} cannot be recorded" in late.manifest["errors"][0]


def test_a_process_that_is_killed_or_frozen_is_named_and_its_peer_is_kept(cluster):
    agent = cluster.agent(flags=["--sample-stacks"])
    jobs = [cluster.run("python", socket=agent.socket, env=place(r, 3, 3)) for r in range(3)]
    for job in jobs:
        job.wait_until_ready()
    agent.wait_for_sources(6)
    jobs[2].process.send_signal(signal.SIGSTOP)
    capture = cluster.start_capture(agent, duration="0")
    for job in jobs[:2]:
        wait_until_recording(job)
    jobs[1].process.kill()
    wait_for(lambda: "has not answered" in agent.log.read_text())
    for job in jobs[0], jobs[2]:
        wait_until_sampled(agent, job)
    result = stop(capture)
    sources = {source["name"].removeprefix("host-"): source for source in result.sources}
    assert [sources[f"rank{r}"]["status"] for r in range(3)] == ["ok", "lost", "unreachable"]
    assert result.status == 3
    (warning,) = [text for text in sources["rank2-stacks"]["warnings"] if "stood still" in text]
    assert "worker.py:" in warning


def test_stacks_show_where_a_job_that_says_nothing_is_stuck(cluster):
    plain, sampling = cluster.agent(), cluster.agent(flags=["--sample-stacks"])
    code = "import time\ndef fetch(): time.sleep(600)\nprint('ready', flush=True); fetch()"
    jobs = [cluster.run(sys.executable, "-c", code, socket=a.socket) for a in (plain, sampling)]
    for job in jobs:
        job.wait_until_ready()
    sampling.wait_for_sources()
    # No source shows that the plain agent's job has attached. Only this warning does.
    wait_for(lambda: "none has used PyTorch" in str(cluster.capture(plain).hosts[0]["warnings"]))
    capture = cluster.start_capture(sampling, duration="0")
    wait_until_sampled(sampling, jobs[1])
    result = stop(capture)
    assert "in fetch (<string>:2), called by <module>" in " ".join(result.hosts[0]["warnings"])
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
            with xbaton_agent.span(name := "child" if works else "parent"):
                time.sleep(0.01)
                if xbaton_agent.is_recording():
                    open(name, "w").close()"""
    cluster.run(sys.executable, "-c", code, socket=agent.socket)
    agent.wait_for_sources(2)
    capture = cluster.start_capture(agent, duration="0")
    wait_for(lambda: (cluster.folder / "parent").exists() and (cluster.folder / "child").exists())
    result = stop(capture)
    spans = [{e.name for e in events_of(load(path)) if "spans" in e.line} for path in result.files]
    assert (result.status, spans) == (0, [{"parent"}, {"child"}])


def test_ranks_that_get_the_order_late_record_the_same_steps(cluster):
    agents, jobs = start_ranks(cluster, 2, COUNTING)
    paces = [
        literal_eval(job.tell(f"hold() or ((s := {STEP_COUNTER}).current, s.lengths_ns())"))
        for job in jobs
    ]
    late = cluster.enter_context(late_orders(agents[1], 0.3))
    result = cluster.capture(agents[0], late, "--steps", 5, duration=None)
    first = result.manifest["first_step"]
    assert result.status == 0
    assert [step_numbers(path) for path in result.files] == [list(range(first, first + 5))] * 2
    # Had the jobs not been held, they would have left their orders half a second to arrive.
    assert min((first - step) * fmean(lengths_ns) for step, lengths_ns in paces) > 500_000_000


def test_a_rank_that_is_past_the_first_step_when_its_order_comes_reports_a_miss(cluster):
    agents, (punctual, hasty) = start_ranks(cluster, 2, COUNTING)
    rush = listener("hook.arm", "[__import__('xbaton_agent').step() for _ in range(20_000)]")
    assert (punctual.tell("hold()"), hasty.tell(f"exec({rush!r}) or hold()")) == ("None", "None")
    result = cluster.capture(*agents, "--steps", 5, duration=None)
    assert (result.status, result.statuses) == (3, ["ok", "timed_out"])
    assert f"it missed step {result.manifest['first_step']}" in result.hosts[1]["errors"][0]


def test_what_counts_no_steps_records_while_the_others_make_theirs(cluster, jobs):
    ((stepping,), (job,)), idle = start_ranks(cluster, 1, COUNTING), cluster.agent(name="idle")
    job.tell("hold(until_exists='go')")
    capture = cluster.start_capture(stepping, jobs[0], idle, "--steps", 20, duration=None)
    capture.wait_until_it_says(f"{idle.address}: recording")
    wait_for(lambda: jobs[0].tell("is-recording") == "True")
    (cluster.folder / "go").touch()
    result = capture.result()
    ours, stock, _ = result.sources
    assert (result.status, ours["steps"], stock["steps"]) == (0, 20, None)
    assert stock["start_ns"] < ours["start_ns"] < ours["stop_ns"] < stock["stop_ns"]
    assert "it counts no steps" in stock["warnings"][0]
    refused = cluster.capture(jobs[0], "--steps", 2, duration=None)
    assert (refused.status, refused.manifest["errors"][0][:23]) == (1, "no process counts steps")
    assert invoke("capture", idle.address, "--steps", 2, "--duration", "1s").returncode == 2


def test_steps_through_the_api_the_client_and_a_schedule(cluster):
    agents, _ = start_ranks(cluster, 2, STEPPING_ON_ORDER)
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
