"""How a report reads in a terminal."""

import re
from dataclasses import replace

import pytest

from tests.support.cli import invoke
from tests.support.paths import RELEASED
from tests.support.reports import ALL_REDUCE, STARVED, busy_process, report_on
from xbaton._cli.render.analysis import print_report, print_verdict
from xbaton._traces.report_json import report_from_json, report_to_json


@pytest.fixture
def printed(capsys):
    def printed(report, how=print_report):
        how(report)
        return capsys.readouterr().out

    return printed


def rows(text):
    return [re.split(r"  +", line.strip()) for line in text.splitlines()]


def test_a_finding_comes_first_with_its_place_evidence_gain_and_next_step(printed):
    assert printed(report_on(busy_process(), findings=[STARVED])).splitlines()[:5] == [
        "Input bound: The GPU waits for input for 30 ms a step.",
        "  Where     collate, /job/data.py:41",
        "  Evidence  It is idle for 40% of a step.",
        "  Gain      Without it, a step would take about 75 ms instead of 100 ms (-25%).",
        "  Next      Raise `num_workers`.",
    ]


def test_the_closing_verdict_has_three_findings_and_no_table(printed):
    text = printed(report_on(busy_process(), findings=[STARVED] * 5), print_verdict)
    assert text.count(STARVED.text) == 3
    assert text.endswith("For 2 more findings, see `xbaton analyze`.\n")


@pytest.mark.parametrize(
    "row",
    [
        ["w0", "20", "100 ms", "50 ms", "0", "50 ms", "2.0 GB"],
        ["GPU:0", "50 ms", "8 ms", "2 ms", "40 ms", "25%", "12.0 GB"],
        ["Why it is idle", "Input", "Launching", "Other"],
        ["load", "20", "30 ms", "30 ms", "33 ms", "36 ms", "39 ms"],
        ["gemm", "aten::mm", "64x512", "12", "40 ms"],
        ["collate, data.py:41", "30 ms", "30%"],
    ],
)
def test_one_process_gets_tables(printed, row):
    assert row in rows(printed(report_on(busy_process())))


def test_a_collectives_waiting_is_apart_from_its_transfer(printed):
    text = printed(report_on(busy_process(0), busy_process(1), collectives=[ALL_REDUCE]))
    row = ["all_reduce (dp)", "5 ms", "3 ms", "100.0 MB", "33.3", "w1", "19 of 20", "5 ms"]
    assert row in rows(text)


def test_a_terminal_gets_lines_that_fit_and_commands_that_are_whole(printed, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    wordy = replace(STARVED, advice=f"{'Try this. ' * 6}`xbaton capture --steps 10` says why.")
    text = re.sub(r"\x1b\[[\d;]*m", "", printed(report_on(busy_process(), findings=[wordy])))
    assert max(map(len, text.splitlines())) <= 80
    assert "`xbaton capture --steps 10`" in text


def test_names_cannot_control_the_terminal(printed):
    report = report_on(busy_process(0), busy_process(1), findings=[STARVED])
    names = r'w0|collate|gemm|load|GPU:0|aten::mm|idle for|Raise|(?<=")input_bound'
    hostile = re.sub(names, lambda _: r"\u001b[2J[red]", report_to_json(report))
    text = printed(report_from_json(hostile, "a report"))
    assert "[2J[red]" in text
    assert "\x1b" not in text


def test_an_older_report_still_gives_its_stragglers_cause():
    headline, cause = invoke("analyze", RELEASED / "report-format-1.json").stdout.splitlines()[:2]
    assert headline.startswith("w1 holds the others up")
    assert cause.startswith("Cause: ")
