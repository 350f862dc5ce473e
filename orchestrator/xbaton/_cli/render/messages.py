"""Wording that several commands share."""

import re
import shlex
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from xbaton_core.text import distinct, first_few, printable

_MAX_NAMES = 4
_MAX_LINES = 20
_MAX_VARIANTS = 3
# A source's name begins with its host's, so of `w0: w0-rank1: ` the second part says it all.
_OWNED = re.compile(r"(?:(\S+): (?=\1\S+: ))?(?P<owner>\S+): (?P<text>.*)", re.DOTALL)
_UNITS = {"µs": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "days": 86_400}
_UNITS |= {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
_FIGURE = re.compile(rf"((?<![\w.-])[+-]?\d(?:[\d.,:]*\d)?(?: (?:{'|'.join(_UNITS)})\b)?)")


def grouped(messages: Iterable[str]) -> list[str]:
    """Combine messages that differ only in their `host: ` prefix, or in their figures too."""
    owners: dict[str, list[str]] = defaultdict(list)
    for message in map(printable, messages):
        if match := _OWNED.fullmatch(message):
            owners[match["text"]].append(match["owner"])
        else:
            owners.setdefault(message, [])
    lines = []
    for text, names in _without_variants(owners):
        each = "each of " if names[1:] else ""
        lines.append(f"{each}{first_few(names, _MAX_NAMES)}: {text}" if names else text)
    if lines[_MAX_LINES + 1 :]:
        hidden = len(lines) - _MAX_LINES
        lines[_MAX_LINES:] = [f"and {hidden:,} more; `xbaton inspect --json` has all"]
    return lines


def _without_variants(owners: dict[str, list[str]]) -> Iterator[tuple[str, list[str]]]:
    """Replace many hosts' texts that differ only in their figures with one, which has ranges."""
    alike: dict[object, list[str]] = defaultdict(list)
    for text, names in owners.items():
        alike[tuple(_FIGURE.split(text)[::2]) if names else text].append(text)
    for texts in alike.values():
        if len(texts) <= _MAX_VARIANTS:
            yield from ((text, owners[text]) for text in texts)
        else:
            columns = zip(*map(_FIGURE.split, texts), strict=True)
            names = distinct([name for text in texts for name in owners[text]])
            yield "".join(_range_of(set(column)) for column in columns), names


def _range_of(variants: set[str]) -> str:
    """Return the one variant, or the range of quantities. Addresses and the like have no range."""
    if len(variants) == 1:
        return variants.pop()
    sizes = {}
    for text in variants:
        number, _, unit = text.partition(" ")
        try:
            sizes[text] = float(number.replace(",", "")) * _UNITS.get(unit, 1)
        except ValueError:
            return "…"
    return f"{min(sizes, key=sizes.__getitem__)} to {max(sizes, key=sizes.__getitem__)}"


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
