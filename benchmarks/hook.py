"""What the hook costs a job: at its start, at rest, and when a capture ends."""

import json
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from benchmarks.measuring import report, sized
from tests.support.processes import XBATON, Agent, Cluster, environment, xbaton

STEPS = sized(40, tiny=2)
STARTS = sized(40, tiny=2)
# A new process is sampled more often than it will be for the rest of its life.
SETTLE_S = sized(120, tiny=0)
IDLE_STEPS = sized(600, tiny=2)
IDLE_REPEATS = sized(5, tiny=1)
CAPTURES = sized(15, tiny=1)


def start_ms(command: list[str], env: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, env=env, check=True)
    return 1000 * (time.perf_counter() - began)


def measure_start(folder: Path, agent: Agent) -> None:
    """Time the start of an interpreter that has no xbaton, with and without a copy of the hook."""
    venv.create(folder / "bare")
    python = [str(folder / "bare/bin/python"), "-c", "pass"]
    for name, may_cache in ("hook", True), ("uncached", False):
        xbaton("hook", folder / name)
        bare = environment({"PYTHONDONTWRITEBYTECODE": "" if may_cache else "1"})
        hooked = bare | {"PYTHONPATH": str(folder / name), "XBATON_SOCKET": str(agent.socket)}
        start_ms(python, hooked)
        extra = [start_ms(python, hooked) - start_ms(python, bare) for _ in range(STARTS)]
        report(
            f"Added to a process's start, bytecode {'' if may_cache else 'un'}cached", extra, "ms"
        )
    launched = [XBATON, "run", "--", "true"]
    report(
        "xbaton run, once for a job", (start_ms(launched, bare) for _ in range(STARTS // 2)), "ms"
    )


def measure_job(cluster: Cluster, agent: Agent) -> None:
    script = Path(__file__).with_name("hooked_job.py")
    job = cluster.run(sys.executable, script, socket=agent.socket, env={"GLOO_SOCKET_IFNAME": "lo"})
    while job.next_line() != "ready":
        pass  # Gloo greets on standard output.
    agent.wait_for_sources()
    job.tell(f"keep_stepping {SETTLE_S}")
    idle = [json.loads(job.tell(f"idle {IDLE_STEPS}")) for _ in range(IDLE_REPEATS)]
    report("A step", (each["step_ms"] for each in idle), "ms")
    report("Added to it by the idle hook", (1000 * each["extra_ms"] for each in idle), "µs", 1)
    meters_us = (float(job.tell(f"meters_ns {IDLE_STEPS}")) / 1000 for _ in range(IDLE_REPEATS))
    meters_ms = report("Added by timing a batch and a collection", meters_us, "µs", 1) / 1000
    report("The hook's thread", (100 * each["thread_share"] for each in idle), "%", 3)
    shares = ((each["extra_ms"] + meters_ms) / 20 + each["thread_share"] for each in idle)
    report("All that, as a share of a step of 20 ms", (100 * share for share in shares), "%")
    spans_ns = (float(job.tell("span_ns 200000")) for _ in range(IDLE_REPEATS))
    report("An idle span", spans_ns, "ns", 0)
    ours, bare = [], []
    for _ in range(CAPTURES):
        bare.append(float(job.tell(f"bare_stall_ms {STEPS}")))
        job.tell(f"our_stall_ms {STEPS}")  # It answers once it is stepping, and again at the end.
        if (result := cluster.capture(agent, "--steps", STEPS, duration=None)).status:
            raise SystemExit(f"the capture failed: {result.hosts}")
        ours.append(float(job.next_line()))
    report(f"Stall at the end of a capture of {STEPS} steps", ours, "ms", 0)
    report("PyTorch's own stop and export of as many", bare, "ms", 0)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        agent = cluster.agent()
        measure_start(Path(name), agent)
        measure_job(cluster, agent)


if __name__ == "__main__":
    main()
