"""How often a healthy job raises an alarm in a simulated week, and how large its history grows."""

from benchmarks.measuring import report, sized
from tests.support.healthy_job import HealthyJob

HOURS = sized(7 * 24, tiny=1)
# Each has a seed of its own.
STEP_TIMES_S = sized((2, 0.5, 0.2), tiny=(10,))


def main() -> None:
    runs = []
    for seed, step_s in enumerate(STEP_TIMES_S):
        runs.append(run := HealthyJob(seed, step_s).run(HOURS))
        print(f"{HOURS} h of {step_s} s steps, with {dict(run.occurrences)}:")
        for each in run.alarms:
            when = f"after {each.at_s / 3600:.2f} h"
            print(f"  {each.kind} {when}, from {each.cause} {each.occurrence}", flush=True)
    late = [run.late_alarms for run in runs]
    report("Alarms after the first of each disturbance", map(len, late), "", 0)
    after_a_day = (sum(each.at_s > 86400 for each in alarms) for alarms in late)
    report("Alarms after the first day", after_a_day, "", 0)
    report("Largest size of the log", (max(run.sizes_bytes) / 1e6 for run in runs), "MB")


if __name__ == "__main__":
    main()
