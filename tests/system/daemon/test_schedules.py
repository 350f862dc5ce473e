"""A schedule in a real daemon. tests/sim/test_schedules.py has the rules."""

from tests.support.cli import invoke
from tests.support.processes import group_of
from tests.support.waiting import wait_for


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
