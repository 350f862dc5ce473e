"""`xbaton merge --correct-drift`, on real JAX processes whose clocks run fast and slow."""

import json
import re
import shutil

import pytest

from tests.support.cli import invoke
from tests.support.hooked import wall_minus_monotonic_ns
from tests.support.processes import Cluster, skewed
from tests.support.traces import events_named, load

# On busy cores a reading can be wider than the whole drift, which then rightly stays uncorrected.
pytestmark = [pytest.mark.heavy, pytest.mark.alone]

# The least time between a mark's own stamp and the profiler's.
STAMPING_NS = 50_000
PPM = 400, -400


@pytest.fixture(scope="module")
def session(skewclock, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("drift")) as cluster:
        fast, slow = (skewed(skewclock, 10**9, ppm=ppm) for ppm in PPM)
        hosts = cluster.job(env=fast), cluster.agent(cluster.job(env=slow), name="slow", env=slow)
        result = cluster.capture(*hosts, duration="8s")
    assert result.status == 0
    return result


def end_errors_ns(path, source):
    """How far the first and the last marks are from the truth. A mark is never stamped early."""
    truth_ns = wall_minus_monotonic_ns()
    marks = events_named(load(path), "mark")[source]
    errors_ns = [unix_ns - truth_ns - stats["true_ns"] for unix_ns, stats in marks]
    return min(errors_ns[:15]), min(errors_ns[-15:])


def test_both_ends_of_a_long_window_come_within_the_readings_of_the_truth(session, tmp_path):
    output = tmp_path / "merged.xplane.pb"
    done = invoke("merge", session.root, "--correct-drift", "-o", output)
    assert done.returncode == 0, done.stderr
    for host, ppm in zip(session.hosts, PPM, strict=True):
        name, readings = host["name"], (host["clock_before"], host["clock_after"])
        bound_ns = max(each["high_ns"] - each["low_ns"] for each in readings) / 2
        first_ns, last_ns = end_errors_ns(session.merged, name)
        assert (last_ns - first_ns) / ppm > 6000
        assert max(map(abs, end_errors_ns(output, name))) <= bound_ns + STAMPING_NS
        said = re.search(rf"{name}: corrected for a drift of (\S+) µs a second", done.stderr)
        assert abs(float(said[1]) - ppm) <= 2 * bound_ns / 8000


def never_read_again(host):
    host["clock_after"] = None


def stepped(host):
    for end in "low_ns", "high_ns":
        host["clock_after"][end] += 10**9


def read_roughly(host):
    host["clock_after"]["high_ns"] += 10**9


def has_its_own_clock(host):
    host["sources"][0]["own_clock_bound_ns"] = 1000


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (never_read_again, "not read again"),
        (stepped, "its clock stepped"),
        (read_roughly, "too rough"),
        (has_its_own_clock, "a clock of its own"),
    ],
)
def test_a_source_that_cannot_be_corrected_is_named_and_left_as_it_was(
    session, tmp_path, fault, cause
):
    root, output = shutil.copytree(session.root, tmp_path / "logs"), tmp_path / "merged.xplane.pb"
    (path,) = root.rglob("session.json")
    manifest = json.loads(path.read_text())
    fault(manifest["hosts"][1])
    path.write_text(json.dumps(manifest))
    done = invoke("merge", root, "--correct-drift", "-o", output)
    assert done.returncode == 0
    assert re.search(f"slow: its drift is not corrected: .*{cause}", done.stderr)
    marks = (events_named(load(each), "mark")["slow"] for each in (output, session.merged))
    assert next(marks) == next(marks)
    alone = invoke("merge", root, "--correct-drift", "--only", "slow", "-o", output)
    assert (alone.returncode, cause in alone.stderr) == (2, True)
