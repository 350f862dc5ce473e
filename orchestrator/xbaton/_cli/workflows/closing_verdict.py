"""Printing the verdict after a session's result. No failure here changes the exit status."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from xbaton._cli.exits import discard_output
from xbaton._cli.render.terminal import console, print_messages

if TYPE_CHECKING:
    from xbaton_xspace._analysis.report import Report

_EXIT_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


class VerdictPrinter:
    """Prints the verdict. Create it before the result: from then on Ctrl-C only skips this step."""

    def __init__(self) -> None:
        self._is_skipped = self._is_waiting = False
        for number in _EXIT_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._skip)

    def print_verdict(self, get_report: Callable[[], "Report"]) -> "Report | None":
        if (errors := console(stderr=True)).is_terminal:
            errors.print("Analysing. Ctrl-C skips this.", style="dim")
        try:
            with _without_standard_error():
                report = self._unless_skipped(get_report)
        except (KeyboardInterrupt, Exception) as error:  # noqa: BLE001
            # An import or a worker process can turn an interrupt into any other error.
            cause = "it was interrupted" if self._is_skipped else str(error) or repr(error)
            print_messages(notes=[f"there is no verdict: {cause}"])
            return None
        from xbaton._cli.render.analysis import print_verdict

        console().print()
        print_verdict(report)
        return report

    def _unless_skipped(self, get_report: Callable[[], "Report"]) -> "Report":
        try:
            self._is_waiting = True
            if self._is_skipped:
                raise KeyboardInterrupt
            return get_report()
        finally:
            self._is_waiting = False
            for number in _EXIT_SIGNALS:  # At exit Python would reset a handler, but not SIG_IGN.
                signal.signal(number, signal.SIG_IGN)

    def _skip(self, *_: object) -> None:
        self._is_skipped = True
        if self._is_waiting:
            self._is_waiting = False
            for worker in multiprocessing.active_children():
                worker.kill()
            raise KeyboardInterrupt


@contextmanager
def _without_standard_error() -> Iterator[None]:
    """Discard standard error, where an interrupted process pool would print tracebacks."""
    saved = os.dup(2)
    discard_output(2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
