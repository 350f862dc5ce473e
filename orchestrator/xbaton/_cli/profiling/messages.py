"""What `xbaton profile` prints. All of it goes to standard error, amid the job's own output."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress

from rich.text import Text

from xbaton._cli.profiling.captures import Wishes
from xbaton._cli.profiling.results import Result
from xbaton._cli.render.analysis import print_verdict
from xbaton._cli.render.breakdown import print_lines
from xbaton._cli.render.session import problems_of, recorded_length, worst_cost
from xbaton._cli.render.terminal import console, print_messages
from xbaton._model.problem_records import ProblemRecord
from xbaton._session.timing import MS
from xbaton_agent._hook.wire import EXITED_MEANWHILE, STEPS_BEFORE_PROFILE
from xbaton_core.problems import Code
from xbaton_core.text import format_ns, plural, printable
from xbaton_xspace._analysis.report import Report, SourceReport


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
        notes.append("to choose steps, and have a hang noticed at once, call xbaton_agent.step()")
    elif report and wishes.first_step not in (0, manifest.first_step):
        notes.append(f"the job was past step {wishes.first_step} when it was first seen")
    if report and _waits_for_workers(report):
        notes.append("a loader's workers are not sampled; with num_workers=0 their line is named")
    if not wishes.steps:  # The count was our own guess, and the first line gives the true one.
        for host in manifest.hosts:
            host.replace_records([it for it in host.records() if not _tells_of_early_end(it)])
    with _in_one_piece():
        console().print()
        if report:
            sources = plural(len(report.sources), "source")
            _say(f"captured {recorded_length(manifest)}, from {sources}.")
            print_verdict(report)
            if busiest := _with_unnamed_line(report):
                print_lines(busiest, is_alone=not report.sources[1:])
        else:
            _say(f"the capture gave no report{result.failure and ': '}{result.failure}.")
        print_messages(*problems_of(manifest), notes)
        console().print()
        if cost := worst_cost(manifest):
            console().print(Text(cost, "dim"))
        if manifest.has_data:
            console().print(Text(f"Traces: {printable(str(result.run))}"))
        _print_page(result)


def show_diagnosis(result: Result) -> None:
    assert result.report
    with _in_one_piece():
        console().print()
        _say("the job is in trouble.")
        print_verdict(result.report)
        print_messages(*problems_of(result.manifest))
        _print_page(result)


def say_cut_short(result: Result) -> None:
    with _in_one_piece():
        _say(f"that cut a capture short. What it had recorded is in {result.page}")


def say_whereabouts(places: Sequence[str], age_ns: int) -> None:
    with _in_one_piece():
        _say(f"after {format_ns(age_ns)}, no steps are to be seen: {'; '.join(places)}.")


def say_resumed() -> None:
    with _in_one_piece():
        _say("the job has moved on, so that was a stall and no hang.")


def say_not_captured(wishes: Wishes, last_step: int, *, has_python: bool) -> None:
    if not has_python:
        cause = (
            "no Python 3.9 or later of the command attached; one that is on another host, in a "
            "container, or started with -I or -S needs an agent and `xbaton run`"
        )
    elif last_step:
        first_step = wishes.first_step or STEPS_BEFORE_PROFILE
        cause = (
            f"the job got only to step {last_step}, and the capture was to begin with step "
            f"{first_step}; --first-step chooses another"
        )
    elif wishes.first_step:
        cause = "the job counted no steps; leave --first-step out, or call xbaton_agent.step()"
    else:
        cause = "the job counted no steps, and ended before any of its ops were recorded"
    with _in_one_piece():
        _say(f"nothing was captured: {cause}.")


def remind_of(results: Sequence[Result]) -> None:
    with _in_one_piece():
        for result in results:
            if result.report:
                console().print()
                _say(result.report.headline + _largest_line(result.report))
                _print_page(result)


def _tells_of_early_end(record: ProblemRecord) -> bool:
    return record.problem.has_code(Code.STEPS_MISSING) or record.text.endswith(EXITED_MEANWHILE)


def _waits_for_workers(report: Report) -> bool:
    """Whether the job is held up by a PyTorch loader that has worker processes."""
    names = (cost.name for source in report.sources for cost in source.costs)
    is_input_bound = any(finding.kind == "input_bound" for finding in report.findings)
    return is_input_bound and any("_MultiProcessingDataLoaderIter" in name for name in names)


def _with_unnamed_line(report: Report) -> SourceReport | None:
    """Return the source that does the most by itself, unless a finding names its largest line.

    A function that is slow on every rank makes none of them the odd one, so it may be no finding.
    """
    if not (sampled := [each for each in report.sources if each.lines]):
        return None
    busiest = max(sampled, key=lambda each: each.excess_ms or 0)
    named = [finding.where[0] for finding in report.findings if finding.where]
    return None if busiest.lines[0].place in named else busiest


def _largest_line(report: Report) -> str:
    if not ((busiest := _with_unnamed_line(report)) and busiest.step_count):
        return ""
    if (line := busiest.lines[0]).place.function in report.headline:
        return ""
    return f" The longest line takes {format_ns(round(line.ms * MS))} a step: {line.place}."


def _print_page(result: Result) -> None:
    if result.report:
        console().print(Text.assemble("Page: ", (printable(str(result.page)), "bold")))
