"""One run of the demo, which is costly. tests/system/web/test_browser.py runs it with --json."""

import json
import os
import statistics

import psutil
import pytest

from tests.support.processes import xbaton
from tests.support.traces import load, xprof_overview, xprof_rows


class Demo:
    def __init__(self, folder):
        self.folder, self.temporary, root = folder, folder / "tmp", folder / "xbaton-demo"
        self.temporary.mkdir()
        self.done = xbaton("demo", "--hosts", "2", cwd=folder, env={"TMPDIR": str(self.temporary)})
        assert self.done.returncode == 0, self.done.stderr
        (path,) = root.rglob("session.json")
        manifest = json.loads(path.read_text())
        self.merged = root / manifest["merged"][0]
        self.files = [root / host["sources"][0]["file"] for host in manifest["hosts"]]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return Demo(tmp_path_factory.mktemp("demo"))


def test_the_demo_gives_the_verdict_and_a_hint_that_fits(demo):
    assert "Slow rank: host1-rank1 " in demo.done.stdout.partition("View it:")[2]
    assert "That is the rank that the demo slowed." in demo.done.stderr


def test_the_demo_then_names_the_rank_that_hangs_and_its_function(demo):
    hang = " ".join(demo.done.stdout.partition("Hang:")[2].split())
    assert "host0-rank0 is in fetch_shard" in hang, demo.done.stdout + demo.done.stderr
    assert "while rank 1 waits" in hang


def test_the_demo_leaves_the_hangs_page(demo):
    assert "Page: xbaton-demo/hang.html" in demo.done.stdout
    assert '"function":"fetch_shard"' in (demo.folder / "xbaton-demo/hang.html").read_text()


def test_the_demos_traces_show_the_slow_rank(demo):
    rows = xprof_rows(demo.merged)

    def typical_us(rank, name):
        return statistics.median(
            e["dur"] for e in rows[f"/host:CPU [host{rank}-rank{rank}]"] if e["name"] == name
        )

    assert typical_us(1, "load_batch") > typical_us(0, "load_batch")
    assert typical_us(1, "all-reduce") < typical_us(0, "all-reduce")
    assert load(demo.merged).hostnames == ["host0", "host1"]
    assert float(xprof_overview(demo.files)["steptime_ms_average"]) >= 50


def test_the_demo_leaves_no_temporary_file_and_no_process(demo):
    assert not list(demo.temporary.iterdir())
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == os.fspath(demo.folder)]
