"""A result of the Python API, as a notebook's page shows it."""

import pytest

import xbaton
from tests.support.manifests import manifest_of
from tests.support.reports import STARVED, busy_process, report_on
from xbaton._library.results import report_of
from xbaton._library.tasks import Origin

pytestmark = pytest.mark.heavy

NOTEBOOK = "<!doctype html><style>body, main {{ color: rgb(1, 2, 3) }}</style><h1>Notes</h1>{}"


def test_results_show_as_their_pages_and_apart_from_the_notebook(page, expect, tmp_path):
    plain = report_on(busy_process(0), busy_process(1), findings=[STARVED])
    report = report_of(plain, Origin("traces", manifest_of("20260101-000000-aaaaa")))
    changes = xbaton.diff(report, report)
    notebook = tmp_path / "notebook.html"
    notebook.write_text(NOTEBOOK.format(report._repr_html_() + changes._repr_html_()))

    page.goto(notebook.as_uri())

    assert page.locator("h1").evaluate("it => getComputedStyle(it).color") == "rgb(1, 2, 3)"
    for frame, text in zip(page.frames[1:], [STARVED.text, "No regression"], strict=True):
        expect(frame.locator("main")).to_contain_text(text)
        assert frame.evaluate("getComputedStyle(document.body).color") != "rgb(1, 2, 3)"
        assert frame.evaluate("window.origin") == "null"
        assert frame.evaluate("new URL('#part', document.baseURI).href") == "about:srcdoc#part"
    assert [url for url in page.urls if not url.startswith("data:")] == [notebook.as_uri()]
