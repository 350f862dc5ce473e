"""Decoding files as people's editors save them, and parsing JSON and TOML."""

import json
import re
import tomllib
from collections.abc import Iterable
from typing import Any

from xbaton._model.options.scalars import Unquoted
from xbaton_core.text import decode

# Finds integers such as 4242_7. Strings and comments match first, so their insides are skipped.
_TOML_GROUPED_INTEGER = re.compile(
    r"""  \"{3}(?:\\.|[^\\])*?(?:\"{3,5}|\Z) | '{3}.*?(?:'{3,5}|\Z)
        | "(?:\\.|[^"\\\n])*+"? | '[^'\n]*'? | \#[^\n]*
        | (?P<integer>=[ \t]*[0-9]+(?:_[0-9]+)+)(?![\w.])""",
    re.VERBOSE | re.DOTALL,
)
_FLOAT_SUFFIX = "e+0_0"


class DocumentError(Exception):
    """A file cannot be read or parsed. The message says why, and where if that is known."""


def decode_text(content: bytes) -> str:
    """Decode a file, and normalise its spaces and line ends. Only comments may hold bad bytes."""
    text = decode(content)
    if text != decode(content, "ignore") and (bad := re.search(r"(?m)^[^#\n]*\ufffd", text)):
        line = text.count("\n", 0, bad.start()) + 1
        raise DocumentError(f"line {line} is not UTF-8 or UTF-16; save it as UTF-8")
    text = text.lstrip("\ufeff").rstrip("\x1a\0").replace("\xa0", " ")
    return re.sub(r"\r+\n?", "\n", text)


def parse_json(text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise DocumentError(f"not valid JSON at {where}: {_explain_json_error(error)}") from None


def _explain_json_error(error: json.JSONDecodeError) -> str:
    if error.doc.startswith(("//", "/*", "#"), error.pos):
        return "JSON has no comments; remove it, or use YAML"
    if re.match(r",\s*[]}]", error.doc[error.doc.rfind(",", 0, error.pos + 1) :]):
        return "JSON allows no comma before a closing bracket"
    return error.msg


def parse_toml(text: str) -> object:
    try:
        # tomllib reveals how a number was typed only for floats, so 4242_7 gets an exponent.
        marked = _TOML_GROUPED_INTEGER.sub(
            lambda match: match[0] + (_FLOAT_SUFFIX if match["integer"] else ""), text
        )
        return tomllib.loads(marked, parse_float=_toml_number)
    except tomllib.TOMLDecodeError as error:
        raise DocumentError(f"not valid TOML: {error}") from None


def _toml_number(text: str) -> Unquoted:
    typed = text.removesuffix(_FLOAT_SUFFIX)
    return Unquoted.of(typed, int(typed) if typed.replace("_", "").isdigit() else float(text))


def _unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise DocumentError(f"{key} is given twice; keep one")
        result[key] = value
    return result
