"""Reading YAML, JSON and TOML as people really save them."""

import codecs
import json
import re
import tomllib
from collections.abc import Hashable, Iterable
from typing import Any

import yaml

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class DocumentError(Exception):
    """A file's syntax is wrong. The message says where."""


def decode_text(content: bytes) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark)), None)
    if encoding is None and content[:64].count(0) >= max(2, len(content[:64]) // 2 - 4):
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        # Guessing a legacy encoding could change a path or a name, but not a comment.
        text = content.decode(encoding or "utf-8", "replace")
        if encoding or re.search(r"(?m)^[^#\n]*\ufffd", text):
            line = content.count(b"\n", 0, error.start) + 1
            raise DocumentError(f"line {line} is not UTF-8 or UTF-16; save it as UTF-8") from None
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
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise DocumentError(f"not valid TOML: {error}") from None


def parse_yaml(text: str) -> object:
    try:
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        hint = '; put an IPv6 address in quotes: "[::1]:8471"' if re.search(r"\]:\d", text) else ""
        if "'\\t'" in str(error.problem):
            hint = "; indent with spaces, not tabs"
        raise DocumentError(f"not valid YAML{where}: {error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise DocumentError(f"not valid YAML: {' '.join(str(error).split())}") from None
    if len(documents) > 1:
        raise DocumentError(f"it holds {len(documents)} YAML documents; keep one")
    return documents[0] if documents else None


def _unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise DocumentError(f"{key} is given twice; keep one")
        result[key] = value
    return result


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, and does not read 0500 as octal or 1:30 as ninety."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _unique_keys((key.value, None) for key, _ in node.value if isinstance(key.value, str))
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> int | str:
        digits = node.value.replace("_", "")
        if ":" in digits:
            return str(node.value)
        return int(digits, 0 if re.match(r"[+-]?0[xb]", digits) else 10)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
