"""The errors and warnings in a merged file's header, and reading facts back from them.

XSpace stores these only as text, and released files have no other record of the sources that they
lack. So the sentences here are part of the file format, and must never be reworded.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

LEFT_OUT = "it was left out of the merged file, as asked"
NO_EVENTS = "it holds no events"
IN_OTHER_PART = "is in {}, not in this file"
_OTHER_PART = re.compile(f": {IN_OTHER_PART.format('(.*)')}$")


@dataclass(slots=True)
class Messages:
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def message_label(host: str, source: str) -> str:
    """Return the prefix for a message about a source."""
    return host if source == host else f"{host}: {source}"


def other_part(warning: str) -> str | None:
    """Return the file's name, if a warning says that another part holds one of the sources."""
    return match[1] if (match := _OTHER_PART.search(warning)) else None


def is_about_absent_source(warning: str, files: Container[str]) -> bool:
    """Whether a warning names a source that is in none of these files."""
    part = other_part(warning)
    return warning.endswith(LEFT_OUT) or (part is not None and part not in files)


def by_source(warnings: Iterable[str], sources: Container[str]) -> dict[str, list[str]]:
    """Group warnings by the source in their label, and remove the label."""
    grouped = defaultdict(list)
    for text in warnings:
        first, _, rest = text.partition(": ")
        second, _, after_both = rest.partition(": ")
        name, message = (second, after_both) if second in sources else (first, rest)
        grouped[name].append(message)
    return grouped
