"""The Python API, as far as it needs no child process."""

import copy
import html
import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from datetime import timedelta

import numpy as np
import pytest

import xbaton
from tests.support.cli import invoke
from tests.support.paths import ROOT
from tests.support.processes import free_address
from tests.support.reports import STARVED, busy_process, report_on
from xbaton._library import functions, notebooks
from xbaton._library.results import report_of
from xbaton._library.tasks import Origin


class NotRefusedError(Exception):
    """Stands in for the child, and holds its task."""


@pytest.fixture(autouse=True)
def _no_child(monkeypatch, tmp_path):
    def refuse(task):
        raise NotRefusedError(task)

    monkeypatch.setattr(functions, "in_child", refuse)
    monkeypatch.chdir(tmp_path)


def request_of(**arguments):
    with pytest.raises(NotRefusedError) as caught:
        xbaton.capture("w0", **arguments)
    return caught.value.args[0].args[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("capture([])", "addresses: the list is empty"),
        ("capture([8471])", "addresses: must be text"),
        ("capture('w0', duration=2)", "duration: must be a time with its unit"),
        ("capture('w0', duration='2')", "duration: '2' is not a duration"),
        ("capture('w0', duration=timedelta(-1))", "duration: must be a time"),
        ("capture('w0', duration='1s', steps=5)", "either duration, or steps"),
        ("capture('w0', duration='1s', first_step=5)", "either duration, or steps"),
        ("capture('w0', steps=0)", "steps: must be a whole number from 1"),
        ("capture('w0', steps=True)", "steps: must be a whole number"),
        ("capture('w0', first_step=1.5)", "first_step: must be a whole number"),
        ("capture('w0', fetch='some')", "fetch: must be"),
        ("capture('w0', job_budget='lots')", "job_budget: 'lots' is not a size"),
        ("capture('w0', labels=['a'])", "labels: must be a dictionary"),
        ("capture('w0', options=3)", "options: must be a path"),
        ("capture('w0', out='')", "out: must be a path"),
        ("capture('w0', token='two words')", "token: must be one word of printable ASCII$"),
        ("diagnose('w0', since='25h')", "since: must be more than 0 and at most 24h"),
        ("diagnose('w0', since=0)", "since: must be more than 0"),
        ("analyze([])", "traces: the list is empty"),
        ("analyze('gone')", r"traces: gone cannot be read \(No such file"),
        ("analyze('s3://bucket/logs')", "is a URL; give a path"),
        ("diff('.', 'gone')", "after: gone cannot be read"),
        ("diff('.', '.', threshold=0.05)", "threshold: must be a percentage"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(call, message):
    with pytest.raises(xbaton.Error, match=message):
        eval(f"xbaton.{call}", {"xbaton": xbaton, "timedelta": timedelta})


def test_an_open_ended_capture_is_refused_where_nothing_could_end_it():
    with ThreadPoolExecutor() as pool, pytest.raises(xbaton.Error, match="only the main thread"):
        pool.submit(xbaton.capture, "w0", duration=0).result()


def test_a_first_step_alone_records_five_steps():
    request = request_of(first_step=np.int64(100))
    assert (request.policy.first_step, request.policy.steps) == (100, 5)
    assert request.overrides["duration_ms"] == 0


def test_a_tiny_duration_does_not_become_open_ended():
    assert request_of(duration=timedelta(microseconds=1)).overrides["duration_ms"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--first-step=9", "--duration=1s"], "--first-step goes with --steps"),
        (["--label=a=\udcff"], "must be valid Unicode"),
    ],
)
def test_the_command_refuses_before_it_contacts_a_host(flags, message):
    done = invoke("capture", free_address(), *flags)
    assert (done.returncode, message in done.stderr) == (2, True)


@pytest.fixture
def plain():
    return report_on(busy_process(0), busy_process(1), findings=[STARVED])


def test_a_report_has_the_jsons_fields_and_survives_a_copy(plain, tmp_path):
    report = report_of(plain, Origin("traces"))
    assert asdict(report) == asdict(plain)
    assert isinstance(report.findings[0], xbaton.Finding)
    for again in pickle.loads(pickle.dumps(report)), copy.deepcopy(report):
        assert (again, vars(again)) == (report, vars(report))
    report.save("report.json")
    assert json.loads(invoke("analyze", "report.json", "--json").stdout) == asdict(report)


@pytest.mark.parametrize(("path", "cause"), [("r.pdf", "must end in"), ("no/r.json", "No such")])
def test_a_report_that_cannot_be_saved_says_why(plain, path, cause):
    with pytest.raises(xbaton.Error, match=cause):
        report_of(plain, Origin()).save(path)


def test_a_reports_text_is_short_and_sends_no_control_code(plain):
    many = replace(plain, findings=[replace(STARVED, text="a\x1b[2J")] * 1000, notes=["short"])
    opening, *lines = repr(report_of(many, Origin())).splitlines()
    assert opening == "Report on 2 sources, 100 ms a step"
    assert lines[5:] == ["  and 995 more", "  note: short"]
    assert lines[0].startswith("  input_bound: a")
    assert lines[0].isprintable()


def test_nothing_in_a_page_or_its_text_leaves_the_frame():
    awkward = """'"></iframe>&amp;<script>"""
    cell = notebooks.cell_html(lambda: awkward, awkward)
    page, text = re.fullmatch(r"[^']*srcdoc='([^']*)'>([^<]*)</iframe></div>", cell).groups()
    assert html.unescape(page) == html.unescape(text) == awkward


def test_a_page_that_is_too_large_or_fails_shows_as_text_with_the_cause():
    def fail():
        raise xbaton.Error("<no memory>")

    large = notebooks.cell_html(lambda: "x" * (notebooks.MAX_PAGE_BYTES + 1), "Report")
    assert re.fullmatch(r"<pre>Report\n  no page: its 16.* MB are too much.*save.*</pre>", large)
    assert notebooks.cell_html(fail, "Report").endswith("no page: &lt;no memory&gt;</pre>")


def test_the_manual_lists_exactly_the_public_names():
    table = (ROOT / "docs/python.md").read_text().partition("| In `xbaton` |")[2].split("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == xbaton.__all__
    assert set(xbaton.__all__) <= set(dir(xbaton))
