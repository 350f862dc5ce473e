"""How many alarms healthy jobs raise in an hour of checkpoints, evaluations and a noisy neighbour.

The triggers have no cooldown to speak of, so that none hides an alarm.
"""

import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.measuring import sized
from tests.support.faults import Receiver
from tests.support.faulty_cluster import FaultyJob
from tests.support.processes import Child, Cluster, build_skewclock

RUN_S = sized(3600, tiny=1)
FRAMEWORKS = sized(("pytorch", "jax"), tiny=("plain",))
RANKS = sized(3, tiny=1)
FLAGS = ("--step-ms=50", "--chores=600")
QUIET_S, NOISY_S = sized((60, 180), tiny=(0.5, 0.5)), sized((5, 45), tiny=(0.5, 0.5))
NEIGHBOURS = sized(4, tiny=1)
# It keeps a core and the memory bus busy.
NEIGHBOUR = """
import sys, time
end_s = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end_s:
    bytes(bytearray(10**7))
"""


def make_noise(cluster: Cluster, until_s: float) -> int:
    """Start bursts of load at random, and return how many."""
    chance, bursts = random.Random(14), 0
    while time.monotonic() < until_s:
        time.sleep(min(chance.uniform(*QUIET_S), max(0, until_s - time.monotonic())))
        command = [sys.executable, "-c", NEIGHBOUR, chance.uniform(*NOISY_S)]
        for each in [cluster.start(Child, command, None) for _ in range(NEIGHBOURS)]:
            each.process.wait()
        bursts += 1
    return bursts


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        skewclock, receiver = build_skewclock(Path(name)), Receiver()
        cluster.enter_context(closing(receiver))
        jobs = {
            each: FaultyJob(cluster, each, RANKS, *FLAGS, skewclock=skewclock)
            for each in FRAMEWORKS
        }
        groups = {each: {"service_addresses": job.addresses} for each, job in jobs.items()}
        triggers = [{"name": each, "group": each, "cooldown": "1s"} for each in jobs]
        webhook = {"url": receiver.url}
        daemon = cluster.daemon({"groups": groups, "triggers": triggers, "webhook": webhook})
        began_ns, began_s = time.time_ns(), time.monotonic()
        bursts = make_noise(cluster, began_s + RUN_S)
        print(f"In {time.monotonic() - began_s:.0f} s, with {bursts} bursts of load:")
        for each, job in jobs.items():
            sessions = daemon.get(f"sessions?trigger={each}")["sessions"]
            print(f"{each}: {len(sessions)} triggered sessions")
            for session in reversed(sessions):
                headline = (session["summary"] or {}).get("headline")
                print(f"  at {(session['created_ns'] - began_ns) / 1e9:.0f} s: {headline}")
            found = job.diagnose("--since", "2h")
            for source in found["sources"][:1]:
                times_ms = sorted(ms for _, ms in source["history"]["step_times"]) or [0]
                pace = f"{source['step_count']} steps, usually of {times_ms[len(times_ms) // 4]} ms"
                print(f"  {pace}; a diagnosis at the end lists:")
            print(*(f"    {finding['text']}" for finding in found["findings"]), sep="\n")
        print(f"The webhook was told {len(receiver.deliveries)} times.")
        print(*(f"  {body['text']}" for _, body in receiver.deliveries), sep="\n")


if __name__ == "__main__":
    main()
