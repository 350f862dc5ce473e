"""Wording that several commands share."""

import shlex
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from xbaton_core.text import printable

_MAX_NAMES = 4
_MAX_LINES = 20


def grouped(messages: Iterable[str]) -> list[str]:
    """Combine messages that differ only in their `host: ` prefix into one line."""
    owners: dict[str, list[str]] = defaultdict(list)
    for message in map(printable, messages):
        owner, colon, text = message.partition(": ")
        if colon and " " not in owner:
            owners[text].append(owner)
        else:
            owners.setdefault(message, [])
    lines = []
    for text, names in owners.items():
        more = f" and {len(names) - _MAX_NAMES:,} more" if names[_MAX_NAMES:] else ""
        each = "each of " if names[1:] else ""
        lines.append(f"{each}{', '.join(names[:_MAX_NAMES])}{more}: {text}" if names else text)
    if lines[_MAX_LINES + 1 :]:
        hidden = len(lines) - _MAX_LINES
        lines[_MAX_LINES:] = [f"and {hidden:,} more; `xbaton inspect --json` has all"]
    return lines


def view_command(logdir: Path) -> str:
    """Return a command that starts XProf, even if our virtual environment is not activated."""
    arguments = f"--logdir {shlex.quote(str(logdir))}"
    if shutil.which("xprof"):
        return f"xprof {arguments}"
    if not (beside := Path(sys.executable).with_name("xprof")).exists():
        return f"xprof {arguments}   (after: pip install xprof)"
    if beside.is_relative_to(Path.cwd()):
        beside = beside.relative_to(Path.cwd())
    return f"{shlex.quote(str(beside))} {arguments}"
