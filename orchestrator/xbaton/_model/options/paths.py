"""Paths that are valid, but would not lead where their author thinks."""

import re

_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|\{[^}]{1,100}\}|\([^)]{1,100}\))")
_CURLY_QUOTES = tuple("\u2018\u2019\u201a\u201c\u201d\u201e\u00ab")


def typing_fault(path: str) -> str | None:
    """What in a path would be taken literally, although it was hardly meant so."""
    if match := _VARIABLE.search(path):
        fix = (
            "write ~ for the home folder" if match[0].strip("${}") == "HOME" else "write its value"
        )
        return f"variables such as {match[0][:100]} are not expanded; {fix}"
    if path.startswith(_CURLY_QUOTES):
        return f'the curly quote {path[0]} would be part of the name; use straight ones: "..."'
    return None
