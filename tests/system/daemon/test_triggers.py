"""A trigger with real agents and a real job. tests/sim/test_triggers.py has the rules."""

import json
import sys
from contextlib import closing

from tests.support.cli import invoke
from tests.support.faults import Receiver
from tests.support.processes import group_of
from tests.support.waiting import wait_for

JOB = """
import os, select, sys, time, xbaton_agent

def open_shard():
    sys.stdin.readline()

while True:
    time.sleep(0.01)
    if select.select([0], [], [], 0)[0] and os.read(0, 5) == b"hang\\n":
        open_shard()
    xbaton_agent.step()
"""


def test_a_hang_is_diagnosed_announced_and_amended_and_a_death_outlives_its_agent(cluster):
    (script := cluster.folder / "train.py").write_text(JOB)
    agent, receiver = cluster.agent(name="w0"), cluster.enter_context(closing(Receiver()))
    job = cluster.run(sys.executable, script, socket=agent.socket)
    trigger = {"name": "watch", "group": "train", "alert_after": "1s", "when": ["hang", "died"]}
    config = {"triggers": [trigger], "webhook": {"url": receiver.url}}
    daemon = cluster.daemon(group_of(agent) | config)

    def top(*source):
        return json.loads(invoke("top", *source, "--json").stdout)["ranks"]

    def delivery(index):
        return wait_for(lambda: receiver.deliveries[index:], needs=daemon)[0][1]

    wait_for(lambda: any(each["step"] > 50 for each in top("--coordinator", daemon.url)))
    assert daemon.metric("xbaton_group_step_seconds") >= 0.01
    print("hang", file=job.process.stdin, flush=True)
    alert = delivery(0)
    assert (alert["kind"], alert["finding"]["where"][0]["function"]) == ("hang", "open_shard")
    (rank,) = top(agent.address)
    assert (rank["state"], [rank["source"]]) == ("overdue", alert["finding"]["sources"])
    assert daemon.metric("xbaton_group_hangs") == 1

    print(file=job.process.stdin, flush=True)
    assert delivery(1)["session"]["summary"]["kind"] == "stall"
    shown = invoke("sessions", "analyze", alert["session"]["id"], "--coordinator", daemon.url)
    assert "ended after" in shown.stdout

    job.should_stay = False
    job.process.kill()
    job.process.wait()
    agent.process.terminate()
    assert delivery(2)["finding"]["kind"] == "died"
    listed = invoke("sessions", "list", "--trigger", "watch", "--coordinator", daemon.url).stdout
    assert ["died" in listed, "stall" in listed, listed.count("trigger watch")] == [True, True, 2]
