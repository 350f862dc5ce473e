"""How often the first finding is the true one, on simulated and real jobs with known faults.

Each miss goes to standard error. `--part simulated --kind KIND --seed N --runs 1` repeats one.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import findings_real
from benchmarks.measuring import sized
from tests.support.schedules import cases, jobs
from tests.support.schedules.writing import write_traces
from tests.support.scoring import GAIN_TOLERANCE, HEALTHY, Outcome, judge
from xbaton._traces.analysing import analyse_paths

KINDS = tuple(cases.VARIETIES)


def simulated(options: argparse.Namespace, root: Path) -> Iterator[Outcome]:
    for kind in options.kind or sized(KINDS, tiny=("slow_rank",)):
        runs = options.runs or sized(60 if kind == HEALTHY else 30, tiny=1)
        for seed in range(options.seed, options.seed + runs):
            case = cases.draw(kind, seed, _layouts(kind, seed))
            folder = root / f"{kind}-{seed}"
            report, _ = analyse_paths(write_traces(case.run, folder))
            yield judge(report, case.truth)
            if not options.keep:
                shutil.rmtree(folder)


def _layouts(kind: str, seed: int) -> Sequence[jobs.Layout]:
    """One job in 30 has 128 to 512 ranks, and one in 5 has 16 or 32."""
    if kind == "launch_bound":  # It takes hundreds of kernels in each step.
        return jobs.SMALL
    if seed % 30 == 29 - KINDS.index(kind):
        return sized(jobs.LARGE, tiny=jobs.SMALL)
    return jobs.MEDIUM if seed % 5 == 4 else jobs.SMALL


def real(options: argparse.Namespace, root: Path) -> Iterator[Outcome]:
    return findings_real.outcomes(options.kind or KINDS, options.seed, root)


def print_confusion(outcomes: Sequence[Outcome]) -> None:
    counts = Counter((each.truth.kind, each.kind) for each in outcomes)
    columns = [*KINDS, *sorted({each.kind for each in outcomes} - set(KINDS))]
    numbers = "".join(f"{number:>4}" for number in range(1, len(columns) + 1))
    print(f"{'True kind, by first finding':<28}{numbers}  With sources")
    for number, kind in enumerate(columns, start=1):
        own = [each for each in outcomes if each.truth.kind == kind]
        cells = "".join(f"{counts[kind, found] or '.':>4}" for found in columns)
        right = f"  {sum(each.is_right for each in own)} of {len(own)}" if own else ""
        print(f"{number:>2} {kind:<25}{cells}{right}")


def print_scores(outcomes: Sequence[Outcome]) -> None:
    right = [each.is_right for each in outcomes if each.truth.kind != HEALTHY]
    _print_share("Faults with the right kind and sources first", right, "goal 95%")
    blames = [bool(each.wrongly_blamed) for each in outcomes]
    _print_share("Runs that blame a source wrongly", blames, "goal under 2%")
    if errors := [each.gain_error for each in outcomes if each.gain_error is not None]:
        spread = f"median error {statistics.median(errors):.1%}, worst {max(errors):.1%}"
        within = [error <= GAIN_TOLERANCE for error in errors]
        _print_share(f"Gains within {GAIN_TOLERANCE:.0%}, of the faults found", within, spread)


def _print_share(what: str, flags: Sequence[bool], remark: str) -> None:
    if flags:
        print(f"{what:<48}{statistics.fmean(flags):>7.1%}  {sum(flags)} of {len(flags)}; {remark}")


PARTS = {"simulated": simulated, "real": real}


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.findings", description=__doc__)
    parser.add_argument("--part", choices=PARTS, help="only these jobs")
    parser.add_argument("--kind", choices=KINDS, action="append", help="only this true kind")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, help="simulated runs of each kind")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the traces here")
    options = parser.parse_args(arguments)
    for part in [options.part] if options.part else PARTS:
        outcomes = []
        with tempfile.TemporaryDirectory() as scratch:
            for outcome in PARTS[part](options, (options.keep or Path(scratch)).resolve()):
                outcomes.append(outcome)
                if outcome.misses:
                    print(outcome, file=sys.stderr)
        print(f"\n{part.capitalize()} jobs")
        print_confusion(outcomes)
        print_scores(outcomes)


if __name__ == "__main__":
    main(sys.argv[1:])
