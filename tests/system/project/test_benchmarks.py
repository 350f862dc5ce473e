"""Every benchmark still runs. The figures of so tiny a run mean nothing, and are not checked."""

import runpy
import sys

import pytest

import benchmarks
from tests.support.paths import ROOT

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("name", benchmarks.names())
def test_a_benchmark_runs_at_a_tiny_size(name, program, monkeypatch, capsys):
    program("cc")  # Some build the library that skews a clock.
    monkeypatch.setenv("BENCH_TINY", "1")
    monkeypatch.setattr(sys, "argv", [name])
    monkeypatch.chdir(ROOT)
    runpy.run_module(f"benchmarks.{name}", run_name="__main__")
    assert capsys.readouterr().out, "it printed no figures: should benchmarks._HELPERS list it?"
