"""A GPU's compute, idle time and overlap, against Holistic Trace Analysis on the same traces."""

import json
import os
import subprocess

import pytest

from tests.support.environments import python_of
from xbaton._traces.analysing import analyse_paths

pytestmark = pytest.mark.samples

NAMES = "kineto-rank0", "kineto-rank1", "kineto-h100"
READER = """
import json, math, sys
from hta.trace_analysis import TraceAnalysis

found = []
for path in sys.argv[1:]:
    analysis = TraceAnalysis({0: path}, trace_dir="/", include_last_profiler_step=True)
    times = analysis.get_temporal_breakdown(visualize=False).iloc[0]
    overlap = analysis.get_comm_comp_overlap(visualize=False).comp_comm_overlap_pctg.iloc[0]
    events, names = analysis.t.get_trace(0), analysis.t.symbol_table.get_sym_table()
    kernels = events[events.stream != -1]
    steps = events[events.name.map(lambda name: names[name].startswith("ProfilerStep#"))]
    steps = steps[steps.cat.map(lambda name: names[name] == "user_annotation")]
    before_us = kernels.ts.min() - steps.ts.min()
    after_us = (steps.ts + steps.dur).max() - (kernels.ts + kernels.dur).max()
    found.append({
        "compute_ms": times["compute_time(us)"] / 1000,
        "non_compute_ms": times["non_compute_time(us)"] / 1000,
        "idle_ms": times["idle_time(us)"] / 1000,
        "edges_ms": float(before_us + after_us) / 1000,
        "overlap_percent": 0 if math.isnan(overlap) else overlap,
    })
print(json.dumps(found))
"""


def test_compute_idle_and_overlap_agree_over_the_same_window(gpu_sample):
    paths = [gpu_sample.resolve().with_name(f"{name}.json.gz") for name in NAMES]
    # By default, it shortens each kernel to whole microseconds.
    variables = os.environ | {"HTA_DISABLE_NS_ROUNDING": "1"}
    command = [python_of("trace-analysis"), "-c", READER, *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=variables)
    assert done.returncode == 0, done.stderr
    for path, theirs in zip(paths, json.loads(done.stdout.splitlines()[-1]), strict=True):
        (source,) = analyse_paths([path])[0].sources
        device, steps = source.device, source.step_count
        # Its window runs from the first kernel to the last, and ours over the whole steps.
        theirs["idle_ms"] += theirs.pop("edges_ms")
        ours = {
            "compute_ms": steps * device.compute_ms,
            "non_compute_ms": steps * (device.exposed_communication_ms + device.copy_ms),
            "idle_ms": steps * device.idle_ms,
            "overlap_percent": device.overlap_percent or 0,
        }
        assert ours == pytest.approx(theirs, rel=0.001, abs=0.001), path.name
