"""Exit statuses, and refusing bad input."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NoReturn

import click

from xbaton_core.text import printable


class Exit(IntEnum):
    COMPLETE = 0
    FAILED = 1
    BAD_INPUT = 2
    PARTIAL = 3


def exit_for(state: str) -> Exit:
    return {"complete": Exit.COMPLETE, "partial": Exit.PARTIAL}.get(state, Exit.FAILED)


def print_result(text: str) -> None:
    """A reader that has gone must not change the exit status."""
    try:
        click.echo(text)
    except OSError:
        discard_output(sys.stdout.fileno())


def discard_output(descriptor: int) -> None:
    """Python flushes its streams at exit, and would fail again on one whose reader has gone."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def say(label: str, message: object) -> None:
    """Write an error, a warning or a note to standard error."""
    for line in str(message).splitlines():
        click.echo(f"{label}: {printable(line)}", err=True)


def fail(message: object, status: Exit = Exit.BAD_INPUT) -> NoReturn:
    say("error", message)
    raise SystemExit(status)


@contextmanager
def refusing(*kinds: type[Exception]) -> Iterator[None]:
    """Treat these errors, whose messages say all, as bad input."""
    try:
        yield
    except kinds as error:
        fail(error)
