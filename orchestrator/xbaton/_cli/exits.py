"""How a command ends: its exit status, its result, and its messages on standard error."""

import json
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
    """Print to standard output. A closed pipe is ignored, so that the exit status stays true."""
    try:
        click.echo(text)
    except OSError:
        discard_output(sys.stdout.fileno())


def discard_output(descriptor: int) -> None:
    """Point a file descriptor at /dev/null, or Python's flush at exit would fail on it again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def say(label: str, message: object) -> None:
    """Write an error, a warning or a note to standard error."""
    for line in str(message).splitlines():
        click.echo(f"{label}: {printable(line)}", err=True)


def fail(message: object, status: int = Exit.BAD_INPUT) -> NoReturn:
    say("error", message)
    raise SystemExit(status)


@contextmanager
def refusing(*kinds: type[Exception]) -> Iterator[None]:
    """Report errors of these kinds as bad input: print the message, and exit with 2."""
    try:
        yield
    except kinds as error:
        fail(error)
