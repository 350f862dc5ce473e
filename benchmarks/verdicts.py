"""How often `xbaton analyze` is right, on real jobs with faults of known size."""

import random
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import report, sized
from tests.support.lockstep import LOAD_S
from tests.support.lockstep_cluster import LockstepJob
from tests.support.processes import Cluster, build_skewclock
from xbaton._traces.analysing import analyse_paths

FRAMEWORKS = sized(("jax", "pytorch"), tiny=("jax",))
RANKS = sized((2, 3, 4), tiny=(2,))
KINDS = sized(("input", "compute", "stall"), tiny=("input",))
# Of the sleep, which is nine tenths of a step. A stall comes in every third step.
SHARES = sized((0.12, 0.2, 0.4), tiny=(0.4,))
DURATION = sized("2s", tiny="1s")
CAUSES = {"input": ("load_batch",), "compute": ("aten::mm", "fusion", "dot"), "stall": ("gap",)}


class Outcome(NamedTuple):
    is_faulty: bool
    verdict: str
    is_right: bool = False
    error: float = 0
    has_cause: bool = False


def trial(job: LockstepJob, fault: dict[str, object]) -> Outcome:
    job.set_fault(fault)
    found, _ = analyse_paths([run := job.capture(DURATION)])
    print(run, fault or "healthy", "->", found.headline, file=sys.stderr)
    if not (fault and found.stragglers):
        return Outcome(bool(fault), found.verdict)
    first = found.stragglers[0]
    (steps,) = (each.steps for each in found.sources if each.rank == fault["rank"])
    true_ms = job.true_excess_ms(
        fault["rank"], [s.number for s in steps if s.excess_ms is not None]
    )
    has_cause = any(word in first.cause for word in CAUSES[str(fault["kind"])])
    is_right, error = first.rank == fault["rank"], abs(first.excess_ms / true_ms - 1)
    print(f"    truly {true_ms:.2f} ms; {first.cause}", file=sys.stderr)
    return Outcome(True, found.verdict, is_right, error, has_cause)


def run_all(root: Path) -> list[Outcome]:
    skewclock, chance, outcomes = build_skewclock(root), random.Random(6), []
    for framework, ranks in product(FRAMEWORKS, RANKS):
        (folder := root / f"{framework}-{ranks}").mkdir()
        with Cluster(folder) as cluster:
            job = LockstepJob(cluster, framework, ranks, skewclock)
            for kind, share in product(KINDS, SHARES):
                fault = {"kind": kind, "rank": chance.randrange(ranks), "seconds": share * LOAD_S}
                outcomes += [trial(job, fault), trial(job, {})]
    return outcomes


def main(keep_in: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as name:
        outcomes = run_all(Path(keep_in or name))
    faulty = [each for each in outcomes if each.is_faulty]
    right = [each for each in faulty if each.is_right]
    print(f"The right rank is named first in {len(right)} of {len(faulty)} faulty runs.")
    print("The others:", dict(Counter(each.verdict for each in faulty if not each.is_right)))
    print(f"Its excess is within 20% in {sum(each.error <= 0.2 for each in right)} of those.")
    if right:
        report("Error of the excess", (100 * each.error for each in right), "%", 1)
    print(f"The cause names the fault in {sum(each.has_cause for each in right)}.")
    print("Healthy runs:", dict(Counter(each.verdict for each in outcomes if not each.is_faulty)))


if __name__ == "__main__":
    main(*sys.argv[1:])
