"""xbaton installed outside the checkout, and beside other packages."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.support import processes
from tests.support.forking import NEW_INTERPRETER
from tests.support.paths import ROOT
from tests.support.traces import events_named, load

pytestmark = pytest.mark.heavy

OURS = "xbaton._engine.coordinator, xbaton_agent._serving.server"
THEIRS = (
    "jax.profiler, tensorflow, torch, xprof.convert.raw_to_tool_data, grpc_health.v1.health_pb2"
)


def run(*command, cwd=None):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=cwd, check=False
    )
    assert done.returncode == 0, done.stderr
    return done


def install(folder, *requirements):
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    flags = "--quiet", "--no-compile"  # Most of what is installed is never imported.
    run(sys.executable, "-m", "pip", "--python", python, "install", *flags, *requirements)
    return python


@pytest.fixture(scope="module")
def checkout(program, tmp_path_factory):
    """A repository of the files as they are now, committed or not."""
    git, folder = program("git"), tmp_path_factory.mktemp("checkout")
    for name in run(
        git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).stdout.splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in ["init"], ["add", "."], [*identity, "commit", "-m", "test"]:
        run(git, *words, cwd=folder)
    return folder


def captures_and_merges(python, cluster, jobs, monkeypatch):
    monkeypatch.setattr(processes, "XBATON", str(python.with_name("xbaton")))
    (cluster.folder / "o.yaml").write_text("profiler_options: {device_type: cpu}")
    agent = cluster.agent(jobs[0], env=NEW_INTERPRETER)
    result = cluster.capture(agent, jobs[1], "--options", "o.yaml", env=NEW_INTERPRETER)
    assert result.status == 0
    again = cluster.folder / "again.xplane.pb"
    assert processes.xbaton("merge", *result.files, "-o", again, "--verify").returncode == 0
    assert len(events_named(load(again), "mark")) == 2
    assert json.loads(processes.xbaton("inspect", again, "--json").stdout)["events"] > 0
    page = cluster.folder / "page.html"
    report = processes.xbaton("analyze", cluster.out, "--json", "--html", page).stdout
    assert json.loads(report)["sources"]
    assert page.exists()
    assert "is complete" in processes.xbaton("inspect", cluster.out).stdout


# Crowded cores add 2 ms to other lines, and the cause then reads "Python code, at augment".
@pytest.mark.alone
def test_from_a_git_url_with_the_newest_dependencies(checkout, cluster, jobs, monkeypatch):
    python = install(cluster.folder, f"git+{checkout.as_uri()}")
    captures_and_merges(python, cluster, jobs, monkeypatch)
    done = processes.xbaton("demo", cwd=cluster.folder)
    assert (done.returncode, "plain Python job" in done.stderr) == (0, True)
    gives_the_readmes_first_answer(cluster.folder)


def gives_the_readmes_first_answer(folder):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    host, port = processes.free_address().split(":")
    torchrun += [f"--master-addr={host}", f"--master-port={port}"]
    done = processes.xbaton("profile", "--", *torchrun, ROOT / "examples/slow_rank.py", cwd=folder)
    assert (done.returncode, done.stdout) == (0, "")
    for text in done.stderr, (ROOT / "README.md").read_text():
        assert re.search(r"Slow rank: \S*rank1 .* in augment \(slow_rank.py:15\)", text), text


def test_from_a_wheel_with_the_oldest_dependencies(checkout, cluster, jobs, monkeypatch):
    run(sys.executable, "-m", "build", "--outdir", cluster.folder / "dist", checkout)
    (wheel,) = (cluster.folder / "dist").glob("*.whl")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    python = install(cluster.folder, wheel, *(re.sub(">=", "==", each) for each in declared))
    captures_and_merges(python, cluster, jobs, monkeypatch)
    # The frameworks that accept protobuf 5.28 are borrowed from the tests' own environment.
    run(sys.executable, "-m", "pip", "--python", python, "uninstall", "--yes", "numpy")
    borrow = f"import sys; sys.path += {[path for path in sys.path if 'site-packages' in path]}"
    version = "import google.protobuf as p; assert p.__version__.startswith('5.28')"
    frameworks = "jax, torch, xprof.protobuf.op_stats_pb2"
    for imports in f"{OURS}, {frameworks}", f"{frameworks}, {OURS}":
        assert "rotobuf" not in run(python, "-c", f"{borrow}; {version}; import {imports}").stderr


@pytest.mark.parametrize(
    "imports", [f"{OURS}, {THEIRS}", f"{THEIRS}, {OURS}"], ids=["before", "after"]
)
def test_it_imports_before_and_after_every_framework(imports):
    assert "rotobuf" not in run(sys.executable, "-c", f"import {imports}").stderr
