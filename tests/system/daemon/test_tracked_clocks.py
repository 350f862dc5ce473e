"""Real agents whose clock is off, drifts and steps, as a daemon tracks them by their reports."""

import struct
from itertools import product

from benchmarks.replaying import addresses_of, start_fleet, wait_until_warm, write_trace
from tests.support.api import skipping_analyses
from tests.support.clocks import true_offset
from tests.support.processes import group_of, skewed
from tests.support.waiting import wait_for

HOUR_NS = 3600 * 10**9
DIAGNOSIS = {"group": "train", "since_ms": "1m"}


def test_sessions_take_their_readings_from_stamps_unless_the_clock_steps(cluster, skewclock):
    (step := cluster.folder / "step").write_bytes(bytes(8))
    env = {**skewed(skewclock, 2_500_000_000, ppm=400), "SKEW_STEP_FILE": str(step)}
    fleet = start_fleet(cluster, "fleet", 9, write_trace(cluster.folder / "trace", 1000), env)
    daemon, truth_ns = (
        cluster.daemon(skipping_analyses(group_of(*addresses_of(fleet)))),
        true_offset(env),
    )
    for _ in range(2):  # The first news of a host may be the check before its reports.
        wait_until_warm(daemon, 0.1)
    for host in daemon.get("groups")["groups"][0]["hosts"]:
        assert abs(host["clock_offset_ns"] - truth_ns(host["checked_ns"])) <= host["clock_bound_ns"]

    capture = daemon.capture()
    diagnosis = daemon.wait(daemon.http("POST", "sessions", DIAGNOSIS).json["id"])
    for manifest in capture, diagnosis:
        for host in manifest["hosts"]:
            # Any probe before the window would have come at least 100 ms before the start.
            assert host["clock_before"]["taken_ns"] > manifest["start_ns"] - 90_000_000
    for host, end in product(capture["hosts"], ["start_ns", "stop_ns"]):
        assert abs(host["clock_offset_ns"] - truth_ns(capture[end])) <= host["clock_bound_ns"]

    armed_ns = fleet.tell("")
    session_id = daemon.start(0)
    wait_for(lambda: fleet.tell("") != armed_ns)
    with step.open("r+b") as file:
        file.write(struct.pack("q", HOUR_NS))
    daemon.http("POST", f"sessions/{session_id}/stop")
    for host in daemon.wait(session_id)["hosts"]:
        assert any("its clock stepped by about" in text for text in host["warnings"])
        assert host["clock_bound_ns"] > HOUR_NS - 10**9
