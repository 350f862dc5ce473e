"""Unquoted values, which a file's syntax and its author may read differently.

To YAML, `4242_7` is the number 42427 and `007` is 7. To whoever typed them as a job id and a label
they are text. Only the field knows which is wanted, so the parser keeps both.
"""

from typing import Self


class Unquoted(str):
    """The text as typed. `value` is the number, boolean or date that the syntax makes of it."""

    value: object

    @classmethod
    def of(cls, text: str, value: object) -> Self:
        unquoted = cls(text)
        unquoted.value = value
        return unquoted


def parsed(value: object) -> object:
    """Return an unquoted value's number, boolean or date. Any other value is returned as it is."""
    return value.value if isinstance(value, Unquoted) else value
