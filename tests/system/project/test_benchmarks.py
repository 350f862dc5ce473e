"""Every benchmark still runs. The figures of so tiny a run mean nothing, and are not checked."""

import subprocess
import sys
from pathlib import Path

import pytest

import benchmarks
from tests.support.processes import environment

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("name", benchmarks.names())
def test_a_benchmark_runs_at_a_tiny_size(name, program):
    program("cc")  # Some build the library that skews a clock.
    done = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}"],
        capture_output=True,
        text=True,
        env=environment({"BENCH_TINY": "1"}),
        cwd=Path(benchmarks.__file__).parents[1],
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout, "it printed no figures: is it a helper that benchmarks._HELPERS lacks?"
