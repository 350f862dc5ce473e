"""How often a healthy job raises an alarm in a simulated week, and how large its history grows.

At the week's end the job is given each kind of fault, to show what its learning has cost.
"""

import sys

from benchmarks.measuring import report, sized
from tests.support.healthy_job import FAULTS, HealthyJob

# The faults come some minutes after a checkpoint, rather than in it.
HOURS = sized(7 * 24 + 0.1, tiny=0.1)
# Each has a seed of its own.
STEP_TIMES_S = sized((0.2, 0.45, 2), tiny=(0.45,))


def main(first_seed: str = "0") -> None:
    runs, kept_s = [], []
    for seed, step_s in enumerate(STEP_TIMES_S, int(first_seed)):
        job = HealthyJob(seed, step_s)
        runs.append(run := job.run(HOURS))
        kept_s.append(job.kept_s)
        print(f"{HOURS} h of {step_s} s steps, seed {seed}, with {dict(run.occurrences)}:")
        for each in run.alarms:
            print(
                f"  {each.kind} after {each.at_s / 3600:.2f} h, from {each.cause} {each.occurrence}"
            )
        for kind, fault in FAULTS.items():
            print(f"  then {fault} is noticed in {job.seconds_to_notice(kind):.1f} s", flush=True)
    late = (len(run.late_alarms) for run in runs)
    report("Alarms after the first of each disturbance", late, "", 0)
    report("Largest size of the log", (max(run.sizes_bytes) / 1e6 for run in runs), "MB")
    print(f"The log reaches back at least {min(kept_s) / 60:.0f} minutes.")


if __name__ == "__main__":
    main(*sys.argv[1:])
