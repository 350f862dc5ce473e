"""Reading YAML, JSON and TOML as people really save them."""

import json
import re
import tomllib
from collections.abc import Iterable
from typing import Any

import yaml

from xbaton._model.options.scalars import Unquoted
from xbaton._model.options.yaml_loader import Loader
from xbaton_core.text import decode

# Strings and comments are matched first, so that nothing inside them is taken for a number.
_TOML_GROUPED_INTEGER = re.compile(
    r"""  \"{3}(?:\\.|[^\\])*?(?:\"{3,5}|\Z) | '{3}.*?(?:'{3,5}|\Z)
        | "(?:\\.|[^"\\\n])*+"? | '[^'\n]*'? | \#[^\n]*
        | (?P<integer>=[ \t]*[0-9]+(?:_[0-9]+)+)(?![\w.])""",
    re.VERBOSE | re.DOTALL,
)
_AS_A_FLOAT = "e+0_0"
# What a line that YAML refuses may hold, and what to do about it. The first that fits is given.
_YAML_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"\{\{", "fill in the template first, or put the value in quotes"),
    (r"\$\{", "variables are not expanded; write the value out"),
    (
        r"(?:^|[\s\[,])\*[/ .]",
        'put a value that starts with * in quotes: "*/5 * * * *" or "*.example:8471"',
    ),
    (
        r"\[[0-9a-fA-F.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*\]",
        'put an IPv6 address in quotes: "[::1]:8471"',
    ),
    (r"\S\[[0-9][0-9,-]*\]", 'put a range of hosts in quotes: "node[01-04]:8471"'),
    (r"[\s\[,][@%`]", "put a value that starts with @, % or ` in quotes"),
)


class DocumentError(Exception):
    """A file's syntax is wrong. The message says where."""


def decode_text(content: bytes) -> str:
    """Return the text with plain spaces and line feeds. Only a comment may hold invalid bytes."""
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
        raise DocumentError(f"not valid JSON at {where}: {_json_fault(error)}") from None


def _json_fault(error: json.JSONDecodeError) -> str:
    if error.doc.startswith(("//", "/*", "#"), error.pos):
        return "JSON has no comments; remove it, or use YAML"
    if re.match(r",\s*[]}]", error.doc[error.doc.rfind(",", 0, error.pos + 1) :]):
        return "JSON allows no comma before a closing bracket"
    return error.msg


def parse_toml(text: str) -> object:
    try:
        # tomllib shows how a number was typed only for floats, so 4242_7 is passed as one.
        marked = _TOML_GROUPED_INTEGER.sub(
            lambda match: match[0] + (_AS_A_FLOAT if match["integer"] else ""), text
        )
        return tomllib.loads(marked, parse_float=_toml_number)
    except tomllib.TOMLDecodeError as error:
        raise DocumentError(f"not valid TOML: {error}") from None


def _toml_number(text: str) -> Unquoted:
    typed = text.removesuffix(_AS_A_FLOAT)
    return Unquoted.of(typed, int(typed) if typed.replace("_", "").isdigit() else float(text))


def parse_yaml(text: str) -> object:
    try:
        documents = [each for each in yaml.load_all(text, Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        hint = _yaml_hint(text, mark.index) if mark else ""
        raise DocumentError(f"not valid YAML{where}: {error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise DocumentError(f"not valid YAML: {' '.join(str(error).split())}") from None
    if len(documents) > 1:
        raise DocumentError(f"it holds {len(documents)} YAML documents; keep one")
    return documents[0] if documents else None


def _yaml_hint(text: str, index: int) -> str:
    """Look only around the fault, or a value that is already in quotes would get the blame."""
    before = re.split(r"[\n\"']", text[max(0, index - 60) : index])[-1]
    after = re.split(r"[\n\"']| #", text[index : index + 60])[0]
    hints = (f"; {hint}" for pattern, hint in _YAML_HINTS if re.search(pattern, before + after))
    return next(hints, "")


def _unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise DocumentError(f"{key} is given twice; keep one")
        result[key] = value
    return result
