"""examples/notebook.ipynb, in a real Jupyter kernel."""

import html
import json
import re
import shutil

import nbformat
from nbclient import NotebookClient

from tests.support.paths import ROOT
from tests.support.waiting import PATIENCE_S


def embedded(output):
    """Return the data of the page that a cell shows."""
    page = html.unescape(re.search(r"srcdoc='(.*?)'", output.data["text/html"], re.DOTALL)[1])
    return json.loads(re.search(r'id="data">(.*?)</script>', page, re.DOTALL)[1])


async def test_the_example_finds_the_slow_function_the_fix_and_the_stall(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in "IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(folder / "notebook.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)

    in_folder = {"metadata": {"path": str(folder)}}
    await NotebookClient(notebook, timeout=PATIENCE_S, resources=in_folder).async_execute()

    outputs = [(cell.id, each) for cell in notebook.cells for each in cell.get("outputs", [])]
    assert {each.output_type for _, each in outputs} == {"execute_result"}, outputs
    shown = dict(outputs)
    assert shown["finding"].data["text/plain"] == "('slow_rank', ['w0-rank1'], 'augment')"
    assert "is complete" in shown["capture"].data["text/plain"]
    assert embedded(shown["capture"])["report"]["findings"][0]["sources"] == ["w0-rank1"]
    changes = embedded(shown["diff"])["changes"]
    assert [each["after_ms"] for each in changes["lines"] if "augment" in each["name"]] == [0]
    assert changes["headline"] in shown["diff"].data["text/plain"]
    findings = embedded(shown["diagnose"])["report"]["findings"]
    stalls = [each["where"][0]["function"] for each in findings if each["kind"] == "stall"]
    assert "upload_logs" in stalls
