"""Analysing and merging the traces of real data-parallel jobs."""

import json
import shutil

import pytest

from tests.support.cli import invoke
from tests.support.lockstep_cluster import LockstepJob
from tests.support.processes import Cluster
from tests.support.xprof_arrows import assert_xprof_draws_each_as_if_alone


@pytest.fixture(scope="module", params=["jax", pytest.param("pytorch", marks=pytest.mark.heavy)])
def runs(request, tmp_path_factory, skewclock):
    """The run folders of a healthy capture, and of one in which rank 1 loads its input slowly."""
    with Cluster(tmp_path_factory.mktemp(request.param)) as cluster:
        job = LockstepJob(cluster, request.param, 2, skewclock)
        before = job.capture(steps=8)
        job.set_fault({"kind": "input", "rank": 1, "seconds": 0.3})
        return before, job.capture(steps=10)


def report_of(*paths):
    done = invoke("analyze", *paths, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_slow_rank_is_named_from_its_session_and_from_its_files(runs):
    _, run = runs
    merged = run.with_name(f"{run.name}-merged") / "merged.xplane.pb"
    for paths in [run.parents[2]], [merged], sorted(run.glob("*.xplane.pb")):
        report = report_of(*paths)
        (straggler,) = report["stragglers"]
        assert (report["verdict"], straggler["source"]) == ("straggler", "w1-rank1")
        assert "more in load_batch" in straggler["cause"]
        assert report["collectives"][0]["last"] == "w1-rank1"


def test_diff_names_the_rank_and_the_op_that_became_slower(runs):
    done = invoke("diff", *runs, "--json")
    changes = json.loads(done.stdout)
    assert (done.returncode, changes["sources"][0]["source"]) == (1, "w1-rank1")
    assert (changes["ops"][0]["name"], changes["ops"][0]["source"]) == ("load_batch", "w1-rank1")


def test_a_damaged_trace_is_left_out_and_leaves_no_verdict(runs, tmp_path):
    run = shutil.copytree(runs[1], tmp_path / "run")
    (run / "w1-rank1.xplane.pb").write_bytes(b"\x0a\xff")
    report = report_of(run)
    assert report["verdict"] == "unknown"
    assert any("w1-rank1 is left out" in note for note in report["notes"])


def test_real_traces_get_their_arrows_back(runs, tmp_path):
    merged = tmp_path / "merged.xplane.pb"
    assert invoke("merge", runs[0], "--keep-arrows", "-o", merged).returncode == 0
    assert_xprof_draws_each_as_if_alone(
        [runs[0] / f"w{n}-rank{n}.xplane.pb" for n in (0, 1)], merged
    )
