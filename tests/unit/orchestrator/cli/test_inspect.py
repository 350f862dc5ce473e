import json
import shutil

from tests.support.cli import invoke
from tests.support.paths import RELEASED


def test_json_is_told_to_be_a_manifest_or_a_chrome_trace_by_its_content(tmp_path):
    (manifest,) = RELEASED.glob("format-1/plugins/profile/*/session.json")
    run = shutil.copytree(manifest.parent, tmp_path / "run")
    (run / "session.json").rename(run / "saved.json")
    span = {"ph": "X", "name": "op", "pid": 1, "tid": 1, "ts": 5, "dur": 2}
    (run / "trace.json").write_text(json.dumps({"traceEvents": [span]}))
    assert json.loads(invoke("inspect", run / "saved.json", "--json").stdout)["format"] == 1
    assert json.loads(invoke("inspect", run / "trace.json", "--json").stdout)["events"] == 1
