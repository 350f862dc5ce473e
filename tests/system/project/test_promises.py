"""What programs and stored files can rely on. These lists may only grow."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

import xbaton
import xbaton_agent
import xbaton_protos
import xbaton_xspace
from tests.support.cli import invoke
from tests.support.manifests import known_fields
from tests.support.paths import RELEASED, ROOT
from tests.support.traces import load
from xbaton._cli import xbaton as command_line

STORED = RELEASED / "format-1"

SECURITY = "--token-file --tls-cert --tls-key --tls-ca"
REACH = f"--host-timeout --use-proxy {SECURITY} --tls-server-name"
REMOTE = "--coordinator --api-token-file --tls-ca"
TIMELINE = "-o --output --only --from --to --min-duration --correct-drift --keep-arrows"
FLAGS = {
    "agent": "--listen --name --target --socket --socket-mode --sample-stacks --debugger-dump "
    f"--spool --quota --keep --grace --history {SECURITY} --insecure",
    "analyze": "--json --html",
    "capture": "--duration --steps --first-step --options --out --json --delay --wait --min-hosts "
    "--expect-sources --only --merge-only --fetch --no-merge --verify --trust-clocks --cap "
    "--job-budget --no-stack-samples "
    f"--memory-budget --label --coordinator --group --api-token-file {REACH}",
    "check": "--json",
    "convert": TIMELINE,
    "demo": "--hosts --out --json",
    "diagnose": "--since --pid --out --json --fetch --label --coordinator --group --api-token-file "
    + REACH,
    "diff": f"--threshold --json --html {REMOTE}",
    "doctor": f"--config --json {REACH}",
    "gather": f"--out --only --merge --merge-only --json {REACH}",
    "hook": "",
    "hosts": f"--group --json {REMOTE}",
    "jobs": f"--ended --json {REMOTE}",
    "inject": "--image --container --pythonpath --port --target --token-secret --tls-secret "
    "--quota --memory --outside-stacks",
    "inspect": "--json --verify",
    "merge": f"{TIMELINE} --verify --skip-bad",
    "profile": "--duration --steps --first-step --job-budget --out",
    "run": "--socket --quiet",
    "schedules": f"--json {REMOTE}",
    "serve": "--config",
    "sessions": "",
    "slurm": "--port --token-file --agent-flags",
    "token": "--key-file",
    "top": f"--json --coordinator --group --api-token-file {REACH}",
    "list": f"--state --group --schedule --trigger --label --pinned --limit --json {REMOTE}",
    "download": f"--out {REMOTE}",
    "stop": f"--abandon {REMOTE}",
    "show": f"--json {REMOTE}",
    **dict.fromkeys(["pin", "unpin", "delete"], REMOTE),
}
NAMES = [
    "AsyncClient",
    "AsyncSession",
    "Capture",
    "Client",
    "CoordinatorError",
    "Diff",
    "Error",
    "Finding",
    "OptionsError",
    "ProfileOptions",
    "RemoteProfilerSessionManagerOptions",
    "Report",
    "Session",
    "analyze",
    "capture",
    "diagnose",
    "diff",
    "load_options",
]


def test_the_public_names():
    assert xbaton.__all__ == NAMES
    assert [getattr(xbaton, name).__name__ for name in NAMES] == NAMES
    assert xbaton_agent.__all__ == ["add_run_metadata", "attach", "is_recording", "span", "step"]
    assert xbaton_xspace.__all__ == xbaton_protos.__all__ == []


def test_the_flags_are_the_promised_ones_and_all_are_documented():
    def flags_of(command):
        return [flag for parameter in command.params for flag in parameter.opts if flag[0] == "-"]

    of_sessions = command_line.commands["sessions"].commands
    assert flags_of(of_sessions["gather"]) == f"--only --merge --merge-only --json {REMOTE}".split()
    assert flags_of(of_sessions["analyze"]) == f"--json {REMOTE}".split()
    run_now = command_line.commands["schedules"].commands["run"]
    assert flags_of(run_now) == f"--out --json {REMOTE}".split()
    offered = {name: flags_of(each) for name, each in (of_sessions | command_line.commands).items()}
    assert offered == {name: flags.split() for name, flags in FLAGS.items()}
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert set(" ".join(FLAGS.values()).split()) <= set(re.findall(r"-[-a-z]+", manual))


def test_the_manual_lists_every_route(cluster):
    daemon, page = cluster.daemon({}), (ROOT / "docs/api.md").read_text()
    paths = daemon.get("/openapi.json")["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert routes == set(re.findall(r"(?m)^\| `([A-Z]+ /\S*)`", page))


def test_a_database_of_version_1_opens_whole(cluster):
    shutil.copytree(STORED, cluster.folder / "data")
    with closing(sqlite3.connect(cluster.folder / "data/xbaton.sqlite")) as database:
        database.executescript((STORED / "xbaton.sql").read_text())
        stored = json.loads(database.execute("SELECT manifest FROM sessions").fetchone()[0])
    daemon = cluster.daemon({})
    (manifest,) = daemon.get("sessions?group=train&label=run=7&state=partial")["sessions"]
    assert (manifest["pinned"], len(manifest["hosts"])) == (True, 3)
    assert known_fields(manifest, stored) == {**stored, "pinned": True}
    assert (
        daemon.http("GET", f"sessions/{manifest['id']}/merged").content
        == (STORED / manifest["merged"][0]).read_bytes()
    )


def test_a_session_stored_in_format_1_opens_whole(tmp_path):
    (path,) = STORED.glob("plugins/profile/*/session.json")
    stored, shown = (
        json.loads(path.read_text()),
        json.loads(invoke("inspect", STORED, "--json").stdout),
    )
    assert known_fields(shown, stored) == stored
    assert invoke("merge", STORED, "-o", tmp_path / "m.xplane.pb", "--verify").returncode == 3
    assert load(tmp_path / "m.xplane.pb").hostnames == ["w0", "w1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": 2}', "from a newer xbaton"),
        ('{"format": 1', "not a session's"),
        ("[]", "not a session's"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "session.json").write_text(content)
    for command in ["inspect"], ["gather"], ["merge", "-o", tmp_path / "m.xplane.pb"]:
        done = invoke(*command, tmp_path)
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_the_python_example_in_the_manual_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/options.md").read_text(), re.DOTALL
    )
    exec(example, {})
    assert capsys.readouterr().out == ""
