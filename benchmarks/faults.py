"""How often a trigger names an injected fault rightly, and how soon, on real jobs.

Each trial starts its own job, agents and daemon, and nobody asks for the diagnosis.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measuring import report, sized
from tests.support.faulty_cluster import FaultyJob
from tests.support.processes import Cluster, Daemon, build_skewclock, group_of

# For each fault of faulty_job.py, the kind of finding and the function. A kill and a leak show in
# no stack, so for those it is wrong to name any.
TRUTHS = {
    "block": ("hang", "open_shard"),
    "gil": ("hang", "tokenize"),
    "skip": ("hang", "step"),
    "uneven": ("hang", "finish"),
    "stop": ("hang", "suspend"),
    "kill": ("died", None),
    "stall": ("stall", "upload_logs"),
    "leak": ("memory_growth", None),
    "slow": ("slowdown", "augment"),
}
FRAMEWORKS = sized(("pytorch", "jax"), tiny=("plain",))
FAULTS = sized(tuple(TRUTHS), tiny=("kill",))
# Ranks, and the milliseconds for which a step sleeps.
SHAPES = sized(((2, 20), (3, 50), (4, 100), (3, 400)), tiny=((1, 5),))
GIVE_UP_S = 120
# A drift shows only against the job's past. To name a function, stack samples need the most.
BASELINES_S = {"leak": 15, "slow": 60}


class Trial(NamedTuple):
    framework: str
    fault: str
    ranks: int
    step_ms: int
    rank: int | None
    """None if all have the fault."""
    step: int


class Outcome(NamedTuple):
    trial: Trial
    is_right: bool
    stored_after_s: float | None


def plan() -> list[Trial]:
    chance, trials = random.Random(14), []
    for (ranks, step_ms), framework, fault in product(SHAPES, FRAMEWORKS, FAULTS):
        step = chance.randrange(30, 50)
        step += BASELINES_S.get(fault, 0) * 1000 // step_ms
        rank = None if fault == "slow" else chance.randrange(ranks)
        # JAX's collectives are compiled into its step, so one rank cannot leave one out.
        if (framework, fault) != ("jax", "skip"):
            trials.append(Trial(framework, fault, ranks, step_ms, rank, step))
    return trials


def first_finding(daemon: Daemon, since_s: float) -> tuple[dict[str, Any], float | None]:
    """Wait for the first report of the trigger. Return its worst finding, and when it was ready."""
    while time.monotonic() < since_s + GIVE_UP_S:
        for session in daemon.get("sessions?trigger=watch")["sessions"][-1:]:
            if session["summary"]:
                after_s = time.monotonic() - since_s
                findings = daemon.get(f"sessions/{session['id']}/analysis")["findings"]
                return findings[0] if findings else {}, after_s
        time.sleep(0.2)
    return {}, None


def run(trial: Trial, folder: Path, skewclock: Path) -> Outcome:
    flags = [f"--fault={trial.fault}", f"--step={trial.step}", f"--step-ms={trial.step_ms}"]
    flags += [] if trial.rank is None else [f"--rank={trial.rank}"]
    with Cluster(folder) as cluster:
        job = FaultyJob(cluster, trial.framework, trial.ranks, *flags, skewclock=skewclock)
        triggers = {"triggers": [{"name": "watch", "group": "train"}]}
        daemon = cluster.daemon(group_of(*job.agents) | triggers)
        found, after_s = first_finding(daemon, job.wait_for_fault(trial.rank or 0)[1])
    function = next((each["function"] for each in found.get("where", ())), None)
    sources = [] if trial.rank is None else [f"w{trial.rank}"]
    blamed = [each.partition("-")[0] for each in found.get("sources", ())]
    is_right = (found.get("kind"), function) == TRUTHS[trial.fault] and blamed == sources
    verdict = f"{'right' if is_right else 'WRONG'} after {after_s or GIVE_UP_S:.1f} s"
    print(trial, verdict, "->", found.get("text"), file=sys.stderr)
    return Outcome(trial, is_right, after_s)


def main(*only: str) -> None:
    """`only` are words such as jax, kill or 400ms, to run just the trials that have them all."""
    trials = [t for t in plan() if set(only) <= {t.framework, t.fault, f"{t.step_ms}ms"}]
    with tempfile.TemporaryDirectory() as name:
        skewclock = build_skewclock(Path(name))
        outcomes = [run(each, Path(tempfile.mkdtemp(dir=name)), skewclock) for each in trials]
    right = [each for each in outcomes if each.is_right]
    print(f"The kind, the rank and the function are right in {len(right)} of {len(outcomes)}.")
    wrong = Counter(each.trial[:2] for each in outcomes if not each.is_right)
    print("Wrong:", dict(wrong) or "none")
    for kind in dict.fromkeys(TRUTHS[each.trial.fault][0] for each in outcomes):
        some = [each for each in outcomes if TRUTHS[each.trial.fault][0] == kind]
        times_s = (each.stored_after_s or GIVE_UP_S for each in some)
        report(f"From the fault's start to its stored report: {kind}", times_s, "s", 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
