import json
import os
import statistics

import psutil

from tests.support.processes import xbaton
from tests.support.traces import load, xprof_overview, xprof_rows


def test_the_demo_ends_with_the_verdict_and_a_hint_that_fits(tmp_path):
    done = xbaton("demo", "--hosts", "2", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "host1-rank1 holds the others up" in done.stdout.partition("View it:")[2]
    assert "That is the rank that the demo slowed." in done.stderr


def test_the_demo_shows_the_slow_rank_and_leaves_only_its_traces(tmp_path):
    (tmp_path / "tmp").mkdir()
    done = xbaton(
        "demo", "--hosts", "2", "--json", cwd=tmp_path, env={"TMPDIR": str(tmp_path / "tmp")}
    )
    assert done.returncode == 0, done.stderr
    manifest, root = json.loads(done.stdout), tmp_path / "xbaton-demo"
    merged = root / manifest["merged"][0]
    rows = xprof_rows(merged)

    def typical_us(rank, name):
        return statistics.median(
            e["dur"] for e in rows[f"/host:CPU [host{rank}-rank{rank}]"] if e["name"] == name
        )

    assert typical_us(1, "load_batch") > typical_us(0, "load_batch")
    assert typical_us(1, "all-reduce") < typical_us(0, "all-reduce")
    assert load(merged).hostnames == ["host0", "host1"]
    files = [root / host["sources"][0]["file"] for host in manifest["hosts"]]
    assert float(xprof_overview(files)["steptime_ms_average"]) >= 50
    assert not list((tmp_path / "tmp").iterdir())
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == os.fspath(tmp_path)]
