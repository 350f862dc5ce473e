"""What programs and stored files can rely on. These lists may only grow."""

import json
import re
from pathlib import Path

import pytest

import xbaton
import xbaton_agent
import xbaton_protos
import xbaton_xspace
from tests.support.processes import xbaton as run
from tests.support.traces import load
from xbaton._cli import xbaton as command_line

ROOT = Path(__file__).parents[2]
STORED = Path(__file__).with_name("format-1")

SECURITY = "--token-file --tls-cert --tls-key --tls-ca"
REACH = f"--host-timeout --use-proxy {SECURITY} --tls-server-name"
FLAGS = {
    "agent": f"--listen --name --target --spool --quota --keep --grace {SECURITY} --insecure",
    "capture": "--duration --options --out --json --delay --wait --min-hosts --expect-sources "
    f"--only --merge-only --no-merge --verify --trust-clocks --cap --memory-budget {REACH}",
    "check": "--json",
    "demo": "--hosts --out --json",
    "gather": f"--json {REACH}",
    "inspect": "--json --verify",
    "merge": "-o --output --only --verify --skip-bad",
}


def test_the_public_names():
    names = [
        "OptionsError",
        "ProfileOptions",
        "RemoteProfilerSessionManagerOptions",
        "load_options",
    ]
    assert xbaton.__all__ == names
    assert [getattr(xbaton, name).__name__ for name in names] == names
    assert xbaton_agent.__all__ == xbaton_xspace.__all__ == xbaton_protos.__all__ == []


def test_the_flags_are_the_promised_ones_and_all_are_documented():
    offered = {
        name: [flag for parameter in command.params for flag in parameter.opts if flag[0] == "-"]
        for name, command in command_line.commands.items()
    }
    assert offered == {name: flags.split() for name, flags in FLAGS.items()}
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert set(" ".join(FLAGS.values()).split()) <= set(re.findall(r"-[-a-z]+", manual))


def test_a_session_stored_in_format_1_opens_whole(tmp_path):
    (path,) = STORED.glob("plugins/profile/*/session.json")
    stored, shown = (
        json.loads(path.read_text()),
        json.loads(run("inspect", STORED, "--json").stdout),
    )
    assert shown == stored
    assert run("merge", STORED, "-o", tmp_path / "m.xplane.pb", "--verify").returncode == 3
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
        done = run(*command, tmp_path)
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_the_python_example_in_the_manual_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/options.md").read_text(), re.DOTALL
    )
    exec(example, {})
    assert capsys.readouterr().out == ""
