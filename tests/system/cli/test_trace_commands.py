"""One run of each installed command that reads traces. tests/unit covers their behaviour."""

import json

import pytest

from tests.support.processes import xbaton
from tests.support.simulation import simulate, slow
from tests.support.traces import events_of, load


@pytest.fixture
def traces(tmp_path):
    return simulate(tmp_path / "in", 2, extra=slow(1, 30), noise_ms=0)


def test_analyze_prints_the_verdict(traces):
    done = xbaton("analyze", *traces)
    assert (done.returncode, "30 ms more in load" in done.stdout.splitlines()[0]) == (0, True)


def test_inspect_counts_the_events(traces):
    assert json.loads(xbaton("inspect", traces[0], "--json").stdout)["events"] == 150


def test_merge_keeps_every_event(traces, tmp_path):
    assert xbaton("merge", *traces, "-o", tmp_path / "all.xplane.pb").returncode == 0
    assert len(events_of(load(tmp_path / "all.xplane.pb"))) == 300


def test_convert_writes_another_format(traces, tmp_path):
    assert xbaton("convert", traces[0], "-o", tmp_path / "w0.json").returncode == 0
    events = json.loads((tmp_path / "w0.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == 150
