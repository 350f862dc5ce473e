"""The real jobs of benchmarks.findings, captured by the installed command through agents.

A fault's true gain is the job's own logged time during the capture, minus that during healthy ones.
For a server, that is the time of one request on the slow replica.
"""

import random
from collections.abc import Collection, Iterator
from pathlib import Path

from benchmarks.measuring import sized
from tests.support.lockstep_cluster import WORK_S, LockstepJob, Replicas
from tests.support.processes import Cluster, build_skewclock
from tests.support.scoring import HEALTHY, MIN_SLOWDOWN, Outcome, Truth, judge
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._analysis.report import Report

JOBS = sized(
    (("jax", 3), ("pytorch", 2), ("pytorch", 4), ("tensor", 4), ("pipeline", 4)), tiny=(("jax", 2),)
)
SERVERS = sized(("steps", "spans", "pytorch"), tiny=("spans",))
STEPS = sized(12, tiny=3)
MAX_DRIFT = 0.05
SERVER_WINDOW = sized("3s", tiny="1s")
# Requests a second. The first replica listed is the one that becomes slow.
TRAFFIC = sized(((15, 15, 15), (5, 50, 20), (18, 5, 8)), tiny=((15, 15),))

Fault = dict[str, object]


def outcomes(kinds: Collection[str], seed: int, root: Path) -> Iterator[Outcome]:
    root.mkdir(parents=True, exist_ok=True)
    skewclock = build_skewclock(root)
    for name, ranks in JOBS:
        chance = random.Random(f"{seed} {name} {ranks}")
        faults = [each for each in _faults(name, ranks, chance) if each[0] in kinds]
        if faults or HEALTHY in kinds:
            with _cluster(root / f"{name}-{ranks}-{seed}") as cluster:
                job = LockstepJob(cluster, name, ranks, skewclock)
                found = _train(job, faults, f"seed {seed}, {name} on {ranks} ranks")
                yield from (each for each in found if each.truth.kind in kinds)
    for style in SERVERS if {"slow_rank", HEALTHY} & set(kinds) else ():
        with _cluster(root / f"server-{style}-{seed}") as cluster:
            server = Replicas(cluster, style, len(TRAFFIC[0]))
            chance = random.Random(f"{seed} {style}")
            found = _serve(server, chance, f"seed {seed}, server with {style}")
            yield from (each for each in found if each.truth.kind in kinds)


def _cluster(folder: Path) -> Cluster:
    folder.mkdir()
    return Cluster(folder)


def _faults(name: str, ranks: int, chance: random.Random) -> list[tuple[str, Fault]]:
    def fault(kind: str, scale: float = 1, **where: int) -> Fault:
        seconds = scale * chance.uniform(0.25, 0.8) * WORK_S[name]
        return {"kind": kind, "seconds": round(seconds, 4), **where}

    faults = [
        ("slow_rank", fault("input", rank=chance.randrange(ranks))),
        ("slow_rank", fault("compute", rank=chance.randrange(ranks))),
        ("slow_rank", fault("delay", rank=chance.randrange(ranks))),
        ("uneven_work", fault("lengths")),
        ("uneven_work", fault("collect")),
        ("stall", fault("stall", STEPS, rank=chance.randrange(ranks))),
        ("input_bound", fault("input")),
    ]
    if name == "pipeline":
        faults += [("slow_stage", fault("compute", stage=stage)) for stage in (0, 1)]
    return sized(faults, tiny=faults[:1])


def _train(job: LockstepJob, faults: list[tuple[str, Fault]], text: str) -> Iterator[Outcome]:
    def capture(fault: Fault) -> tuple[Report, float, str]:
        job.set_fault(fault)
        report, _ = analyse_paths([run := job.capture(steps=STEPS)])
        step_ms = job.mean_step_ms([step.number for step in report.sources[0].steps])
        return report, step_ms, f"{text}, session {run.name}"

    before = capture({})
    faulty = [capture(fault) for _, fault in faults]
    after = capture({})
    yield from (judge(report, Truth(HEALTHY, where)) for report, _, where in (before, after))
    low_ms, high_ms = sorted(step_ms for _, step_ms, _ in (before, after))
    if high_ms > (1 + MAX_DRIFT) * low_ms:
        steps = f"healthy steps took {low_ms:.0f} to {high_ms:.0f} ms"
        print(f"The machine is too busy for exact true gains: {steps} ({text})")
    healthy_ms = (low_ms + high_ms) / 2
    for (kind, fault), (report, step_ms, where) in zip(faults, faulty, strict=True):
        if (slowdown := step_ms / healthy_ms - 1) < MIN_SLOWDOWN:
            print(f"Not scored, as it cost only {slowdown:.0%}: {fault}, {where}")
            continue
        description = f"{fault} +{slowdown:.0%}, {where}"
        yield judge(report, Truth(kind, description, _at_fault(fault), step_ms - healthy_ms))


def _at_fault(fault: Fault) -> frozenset[object]:
    if isinstance(stage := fault.get("stage"), int):
        return frozenset([stage, stage + 2])
    return frozenset([fault["rank"]] if "rank" in fault else [])


def _serve(server: Replicas, chance: random.Random, text: str) -> Iterator[Outcome]:
    def capture(rates: list[int], slow: int | None) -> tuple[Report, str]:
        server.set_traffic(rates, slow)
        report, _ = analyse_paths([run := server.capture(SERVER_WINDOW)])
        return report, f"{text}, {rates} requests a second, session {run.name}"

    for listed in TRAFFIC:
        slow = chance.randrange(len(listed))
        rates = [*listed[-slow:], *listed[:-slow]]
        report, where = capture(rates, None)
        healthy_ms = server.mean_request_ms(slow)
        yield judge(report, Truth(HEALTHY, where))
        report, where = capture(rates, slow)
        gain_ms = server.mean_request_ms(slow) - healthy_ms
        yield judge(report, Truth("slow_rank", where, frozenset([f"w{slow}"]), gain_ms))
