"""Rewriting a file of manifests so that a diff shows only what was added.

Edits are made to plain copies, and then grafted onto the parsed file, which holds the comments and
the layout. Through an anchor a graft can reach further than was meant, so the result is read back,
and if it is not what was wanted the anchors are written out in full instead.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import LiteralScalarString

from xbaton_core.text import decode

_SEPARATOR = re.compile(r"(?m)^(---[ \t]*(?:#.*)?(?:\n|\Z))")
_HINTS = {
    "\n\t": "indent with spaces, not tabs",
    "\xa0": "replace its no-break spaces with plain ones",
    "{{": "render a template before injecting",
}


class ManifestError(Exception):
    """The message says where, and what to do."""


class ManifestFile:
    def __init__(self, content: bytes) -> None:
        try:
            text = decode(content, "strict")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise ManifestError(f"line {line} is not UTF-8; save the file as UTF-8") from None
        self._parts: list[_Document] = []
        line = 1
        for part in _SEPARATOR.split(re.sub(r"\r*\n|\r", "\n", text)):
            self._parts.append(_Document(part, line))
            line += part.count("\n")

    @property
    def documents(self) -> list[object]:
        """To be edited in place."""
        return [part.wanted for part in self._parts]

    @property
    def lost_layout(self) -> bool:
        return any(part.lost_layout for part in self._parts)

    def render(self) -> str:
        return "".join(part.render() for part in self._parts)


class _Document:
    """One that is not edited is printed as it came."""

    def __init__(self, text: str, first_line: int) -> None:
        self._text = text
        try:
            self._parsed, self._is_json = json.loads(text), True
        except ValueError:
            self._parsed, self._is_json = _parse(text, first_line), False
        self.wanted = _plain(self._parsed)
        self.lost_layout = False

    def render(self) -> str:
        if self.wanted == _plain(self._parsed):
            return self._text
        if self._is_json:
            return json.dumps(self.wanted, indent=2) + "\n"
        text = self._dump(_graft(self._parsed, self.wanted))
        self.lost_layout = _plain(_parse(text, 1)) != self.wanted
        return self._dump(_styled(self.wanted)) if self.lost_layout else text

    def _dump(self, document: object) -> str:
        yaml, text = _yaml(), StringIO()
        dash = _commonest_indent(self._text, "- ", 0)
        yaml.indent(_commonest_indent(self._text, r"\w", 2) or 2, dash + 2, dash)
        yaml.dump(document, text)
        return text.getvalue()


class _Resolver(VersionedResolver):
    """To Kubernetes a date is a string, so it must not be respelled. So is a lone `=`."""

    def resolve(self, kind: object, value: object, implicit: object) -> object:
        tag = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if str(tag).endswith((":timestamp", ":value")) else tag


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Resolver, yaml.preserve_quotes, yaml.width = _Resolver, True, 1 << 20
    return yaml


def _parse(text: str, first_line: int) -> object:
    try:
        return _yaml().load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" at line {mark.line + first_line}, column {mark.column + 1}" if mark else ""
        cause = str(error.problem).partition(" with value")[0]
        hint = next((f"; {advice}" for sign, advice in _HINTS.items() if sign in text), "")
        raise ManifestError(f"not valid YAML{where}: {cause}{hint}") from None
    except (YAMLError, ValueError) as error:
        raise ManifestError(f"not valid YAML: {' '.join(str(error).split())}") from None


def _commonest_indent(text: str, start: str, default: int) -> int:
    """How much further in than their parent key stand the lines that start so."""
    pairs = re.findall(rf"(?m)^( *(?:- +)?)[\w./-]+: *(?:#.*)?\n(?=( *){start})", text)
    counted = Counter(len(child) - len(key) for key, child in pairs if len(child) >= len(key))
    return counted.most_common(1)[0][0] if counted else default


def _plain(node: Any) -> Any:  # noqa: ANN401
    """A copy in which nothing is shared. Scalars keep their quoting."""
    if isinstance(node, Mapping):
        return {key: _plain(value) for key, value in node.items()}
    return [_plain(item) for item in node] if isinstance(node, list) else node


def _styled(value: Any) -> Any:  # noqa: ANN401
    if isinstance(value, dict):
        return {key: _styled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_styled(item) for item in value]
    if type(value) is str and "\n" in value:
        return LiteralScalarString(value)
    return value


def _graft(node: Any, wanted: Any) -> Any:  # noqa: ANN401
    """Change as little of the node as will make it equal what is wanted."""
    if _plain(node) == wanted:
        return node
    if isinstance(node, dict) and isinstance(wanted, dict):
        for key in [key for key in node if key not in wanted]:
            del node[key]
        for key, value in wanted.items():
            if key not in node or _plain(node[key]) != value:
                node[key] = _graft(node.get(key), value)
        return node
    if isinstance(node, list) and isinstance(wanted, list):
        _graft_items(node, wanted)
        return node
    return _styled(wanted)


def _graft_items(node: list[Any], wanted: Sequence[Any]) -> None:
    added = len(wanted) - len(node)
    if added > 0 and _plain(node) == wanted[added:]:
        for index, item in enumerate(wanted[:added]):
            node.insert(index, _styled(item))
        return
    while len(node) > len(wanted):
        node.pop()
    for index, item in enumerate(wanted):
        if index == len(node):
            node.append(_styled(item))
        elif (grafted := _graft(node[index], item)) is not node[index]:
            node[index] = grafted
