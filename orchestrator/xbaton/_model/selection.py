"""Choosing some hosts or sources by pattern."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase


def matches(patterns: Sequence[str], *names: str) -> bool:
    """Whether any shell pattern matches a name, with or without its port; True if none is given."""
    if not patterns:
        return True
    hosts = (re.sub(r":\d+$", "", name) for name in names)
    spellings = {spelling.lower() for spelling in (*names, *hosts)}
    return any(
        pattern.lower() == spelling or fnmatchcase(spelling, pattern.lower())
        for pattern in patterns
        for spelling in spellings
    )
