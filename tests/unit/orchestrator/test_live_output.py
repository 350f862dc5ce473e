"""What the command line prints while a session runs, and how it groups hosts' messages."""

import asyncio
from contextlib import suppress
from io import StringIO

import pytest
from rich.console import Console

from xbaton._cli.render import live
from xbaton._cli.render.messages import grouped
from xbaton._session.progress import Activity, HostProgress, Progress
from xbaton_core.status import Status

RECORDING = HostProgress("a:1", "w0", Activity.RECORDING)


@pytest.fixture
def printed(monkeypatch):
    """Return the lines that `show` prints, if it finds each of `values` in turn."""
    monkeypatch.setattr(live, "_REFRESH_S", 0)

    def printed(*values, show=live.show_progress, **settings):
        left, output = list(values), StringIO()
        with suppress(IndexError):
            console = Console(file=output, **{"width": 200} | settings)
            asyncio.run(show(lambda: left.pop(0), console))
        return output.getvalue().splitlines()

    return printed


def lost(number):
    return HostProgress(f"b:{number}", f"w{number}", Activity.DONE, Status.LOST, cause="it is gone")


def test_a_wait_is_told_once_and_again_when_it_is_for_another_session(printed):
    waits = [Progress("queued", [], waiting=f"{name} goes first", behind=name) for name in "aab"]
    assert printed(*waits) == ["Not started: a goes first", "Not started: b goes first"]


def test_a_step_that_is_awaited_does_not_get_a_line_for_each_step_on_the_way(printed):
    host = HostProgress("a:1", "w0", Activity.WAITING)
    texts = [f"waiting for step 700, now at {step}" for step in range(5)]
    waits = [Progress("capturing", [host], waiting=text) for text in texts]
    assert printed(*waits) == ["Not started: waiting for step 700, now at 0"]


def test_a_hosts_cause_is_told_while_the_others_record(printed):
    silent = HostProgress("b:1", "w1", Activity.CONNECTING, cause="it is silent")
    lines = printed(
        *(Progress("capturing", [RECORDING, each]) for each in (silent, *[lost(1)] * 2))
    )
    causes = [line for line in lines if "w1" in line]
    assert causes == ["Waiting for w1: it is silent", "Error: w1: it is gone"]


def test_hosts_that_fail_one_by_one_do_not_fill_the_screen(printed):
    rounds = [Progress("capturing", [RECORDING, *map(lost, range(1, end))]) for end in range(40)]
    assert sum("it is gone" in line for line in printed(*rounds)) == 8


def test_a_narrow_terminal_keeps_the_end_of_a_long_name(printed):
    name = "pytorchjob-llama3-70b-sft-20261229-7f3c2a1b-worker-27"
    progress = Progress("capturing", [HostProgress("a:1", name, Activity.RECORDING, total=10**9)])
    lines = printed(progress, force_terminal=True, width=60, color_system=None)
    rows = lines[1 : lines.index(next(line for line in lines[1:] if "Capturing" in line))]
    assert "".join(row.split()[0] for row in rows).startswith(name)


def test_a_coordinators_silence_and_its_end_are_each_told_once(printed):
    assert printed(1, 5, 8, 15, 0, 1, show=live.report_silences) == [
        "The coordinator does not answer. Trying again.",
        "The coordinator answers again.",
    ]


def test_late_starts_of_many_hosts_are_one_line_with_their_range():
    lateness = ["1.2 s", *(f"{ms} ms" for ms in range(21, 276))]
    messages = [f"w{n}: w{n}-rank{n}: it started {late} late" for n, late in enumerate(lateness)]
    names = "w0-rank0, w1-rank1, w2-rank2, w3-rank3 and 252 more"
    assert grouped(messages) == [f"each of {names}: it started 21 ms to 1.2 s late"]


def test_a_few_variants_are_kept_apart_and_addresses_get_no_range():
    messages = [f"w{n}: 10.0.0.{n}:80 recorded {n} of 9 steps" for n in range(4)]
    assert grouped(messages[:3]) == messages[:3]
    assert grouped(messages) == ["each of w0, w1, w2, w3: … recorded 0 to 3 of 9 steps"]
