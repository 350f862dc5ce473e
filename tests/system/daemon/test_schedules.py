"""Schedules in a real daemon. tests/sim has the rules."""

import asyncio
import json
import sys

import pytest

from tests.support.cli import invoke
from tests.support.processes import free_address, group_of
from tests.support.waiting import wait_for
from xbaton import AsyncClient, Client, CoordinatorError


def test_the_api_and_the_command_show_what_fired_and_why_a_firing_was_skipped(cluster, fake):
    schedule = {"name": "s", "group": "train", "every": "500ms", "labels": {"a": "b"}}
    schedule["options"] = {"profiler_options": {"duration_ms": 300}}
    # A bare server that holds its reply keeps the first session running, even one that starts late.
    daemon = cluster.daemon({**group_of(fake(hold=True)), "schedules": [schedule]})

    def overlaps():
        firings = daemon.get("schedules")["schedules"][0]["firings"]
        return [each["skipped"] for each in firings if "overlap" in (each["skipped"] or "")]

    newest, *_ = wait_for(overlaps)
    sessions = daemon.get("sessions?schedule=s&label=a=b")["sessions"]
    assert newest in {
        f"it would overlap session {each['id']} on the same host" for each in sessions
    }
    assert "would overlap" in invoke("schedules", "--coordinator", daemon.url).stdout


def test_a_job_is_recorded_at_a_multiple_of_its_steps_and_on_request(cluster):
    agent = cluster.agent()
    schedule = {"name": "s", "group": "train", "every_steps": 50, "labels": {"a": "b"}}
    daemon = cluster.daemon({**group_of(agent), "schedules": [schedule]})
    where = "--coordinator", daemon.url
    wait_for(lambda: "s: waiting: no job is attached" in invoke("schedules", *where).stdout)

    command = sys.executable, "-m", "xbaton._demo.plain_job", 0, 1, free_address(), 20
    cluster.run(*command, socket=agent.socket)
    fired = wait_for(lambda: daemon.get("sessions?schedule=s&state=complete")["sessions"])[-1]
    job = fired["hosts"][0]["sources"][0]
    assert (job["first_step"] % 50, job["steps"]) == (0, 5)

    asked = json.loads(invoke("schedules", *where, "run", "s", "--json").stdout)
    assert (asked["state"], asked["schedule"], asked["labels"]) == ("complete", "s", {"a": "b"})


def test_the_clients_run_a_schedule_once_for_a_key_and_name_a_first_step(cluster):
    schedule = {"name": "s", "group": "train", "every_steps": 50}
    daemon = cluster.daemon({**group_of(free_address()), "schedules": [schedule]})
    client, asynchronous = Client(daemon.url), AsyncClient(daemon.url)
    first = client.run_schedule("s", idempotency_key="k")
    assert asyncio.run(asynchronous.run_schedule("s", idempotency_key="k")).id == first.id
    assert client.run_schedule("s").id != first.id
    with pytest.raises(CoordinatorError, match="no such schedule; the schedules are s"):
        client.run_schedule("t/..")

    later = asyncio.run(asynchronous.start("train", steps=2, first_step=900))
    assert client.session(later.id).manifest()["policy"]["first_step"] == 900
    with pytest.raises(CoordinatorError, match="first_step: needs `steps`"):
        client.start("train", duration="1s", first_step=900)

    daemon.http("PATCH", f"sessions/{first.id}", {"pinned": True})
    assert [each["id"] for each in client.sessions(pinned=True)] == [first.id]
