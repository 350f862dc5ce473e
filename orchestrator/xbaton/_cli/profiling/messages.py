"""What `xbaton profile` prints. All of it goes to standard error, amid the job's own output."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress

from rich.text import Text

from xbaton._cli.profiling.captures import Wishes
from xbaton._cli.profiling.results import Result
from xbaton._cli.render.analysis import print_verdict
from xbaton._cli.render.breakdown import print_own_code
from xbaton._cli.render.session import problems_of, recorded_length, worst_cost
from xbaton._cli.render.terminal import console, print_messages
from xbaton_agent._hook.wire import STEPS_BEFORE_PROFILE
from xbaton_core.text import plural, printable


class _Block(io.StringIO):
    def isatty(self) -> bool:
        return sys.stderr.isatty()


@contextmanager
def _in_one_piece() -> Iterator[None]:
    """Write what the block prints all at once, so that no line of the job comes in between."""
    with redirect_stdout(_Block()) as block:
        yield
    with suppress(OSError):  # Nobody reads it any more.
        sys.stderr.write(block.getvalue())
        sys.stderr.flush()


def _say(text: str) -> None:
    console().print(Text.assemble(("xbaton: ", "bold"), printable(text)))


def show_capture(result: Result, wishes: Wishes, *, is_trial: bool) -> None:
    manifest, report, notes = result.manifest, result.report, []
    if is_trial:
        notes.append(
            "the job counted no steps, so it was captured for a time; to choose the steps, and to "
            "have a hang noticed at once, call xbaton_agent.step() after each"
        )
    elif report and wishes.first_step not in (0, manifest.first_step):
        notes.append(f"the job was past step {wishes.first_step} when it was first seen")
    with _in_one_piece():
        console().print()
        if report:
            processes = plural(len(manifest.recorded_sources), "source")
            _say(f"captured {recorded_length(manifest)}, from {processes}.")
            print_verdict(report)
            if not any(finding.where for finding in report.findings):
                print_own_code(report)
        else:
            _say(f"the capture gave no report{result.failure and ': '}{result.failure}.")
        print_messages(*problems_of(manifest), notes)
        console().print()
        if cost := worst_cost(manifest):
            console().print(Text(cost, "dim"))
        _print_page(result)


def show_diagnosis(result: Result) -> None:
    assert result.report
    with _in_one_piece():
        console().print()
        _say("the job is in trouble.")
        print_verdict(result.report)
        print_messages(*problems_of(result.manifest))
        _print_page(result)


def say_resumed() -> None:
    with _in_one_piece():
        _say("the job moves again, so that was a stall and no hang.")


def say_not_captured(wishes: Wishes, last_step: int, *, has_python: bool) -> None:
    if not has_python:
        cause = (
            "no Python 3.9 or later of the command attached; one that is on another host, in a "
            "container, or started with -I or -S needs an agent and `xbaton run`"
        )
    elif last_step:
        first_step = wishes.first_step or STEPS_BEFORE_PROFILE
        cause = (
            f"the job ended in step {last_step}, and the capture was to begin with step "
            f"{first_step}; --first-step chooses another"
        )
    elif wishes.first_step:
        cause = "the job counted no steps; leave --first-step out, or call xbaton_agent.step()"
    else:
        cause = "the job ended within seconds, and counted no steps"
    with _in_one_piece():
        _say(f"nothing was captured: {cause}.")


def remind_of(results: Sequence[Result]) -> None:
    with _in_one_piece():
        for result in results:
            if result.report:
                console().print()
                _say(result.report.headline)
                _print_page(result)


def _print_page(result: Result) -> None:
    if result.report:
        console().print(Text.assemble("Page: ", (printable(str(result.page)), "bold")))
