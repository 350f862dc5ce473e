"""Problems as data: a code and its values. A problem becomes a sentence only for a reader.

Readers differ. Somebody at the command line is told to use `--wait`, and somebody who asks a daemon
is told to use `wait_ms`. problem_codes.py lists the codes, with the template of each.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from xbaton_core.problem_codes import DAEMON_TERMS
from xbaton_core.problem_codes import Code as Code  # noqa: PLC0414  Callers import it from here.
from xbaton_core.text import format_bytes, format_ns, format_signed_ns, plural

Value: TypeAlias = "int | str | Problem"

_OPTIONAL_PART = re.compile(r"\[(.*?\{(\w+).*?)\]")
_FIELD = re.compile(r"\{([^:}]+):?([^}]*)\}")


@dataclass(frozen=True, slots=True)
class Problem:
    code: str
    values: dict[str, Value]

    def __hash__(self) -> int:
        return hash((self.code, *self.values.items()))

    def __str__(self) -> str:
        return self.worded()

    def has_code(self, code: Code) -> bool:
        return self.code == code.name.lower()

    def worded(self, *, for_daemon: bool = False) -> str:
        return self.worded_with(DAEMON_TERMS if for_daemon else {})

    def worded_with(self, terms: Mapping[str, str]) -> str:
        """Fill in the code's template, with each flag under its name in `terms`, if it has one.

        Raise KeyError for a code that this release lacks.
        """

        def fill(field: re.Match[str]) -> str:
            name, style = field.groups()
            if name in DAEMON_TERMS:
                return terms.get(name, name)
            if isinstance(value := self.values[name], Problem):
                return value.worded_with(terms)
            return value if isinstance(value, str) else _format_number(value, name, style)

        template = Code[self.code.upper()].value
        template = _OPTIONAL_PART.sub(lambda part: part[1] * (part[2] in self.values), template)
        return _FIELD.sub(fill, template)


def problem(code: Code, **values: "Value | None") -> Problem:
    given = {name: value for name, value in values.items() if value is not None}
    return Problem(code.name.lower(), given)


def relayed(text: "str | Problem") -> Problem:
    """Wrap a sentence that has no code, such as a framework's or an older agent's."""
    return text if isinstance(text, Problem) else problem(Code.RELAYED, text=text)


class ProblemError(Exception):
    """An error that is meant for the user. Its message says what failed and what to do next."""

    def __init__(self, cause: str | Problem) -> None:
        super().__init__(cause)
        self.problem = relayed(cause)

    def __str__(self) -> str:
        return str(self.problem)


def _format_number(number: int, name: str, style: str) -> str:
    if name.endswith("_ns"):
        return format_signed_ns(number) if style == "+" else format_ns(number)
    if name.endswith("_bytes"):
        return format_bytes(number)
    return plural(number, style) if style[:1].isalpha() else format(number, style)
