"""Rewriting a file of manifests so that a diff shows only what was added.

Callers edit plain copies of the documents. The differences are then patched into the parsed file,
which holds the comments and the layout. A patch to a YAML anchor would also change its aliases, so
the result is parsed again. If it differs from the edited copy, that copy is printed instead.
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

from xbaton._inject.pod import ManifestError
from xbaton_core.text import decode

_SEPARATOR = re.compile(r"(?m)^(---[ \t]*(?:#.*)?(?:\n|\Z))")
_HINTS = {
    "\n\t": "indent with spaces, not tabs",
    "\xa0": "replace its no-break spaces with plain ones",
    "{{": "render a template before injecting",
}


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
        self.documents = [part.edited for part in self._parts]
        """A plain copy of each document, for the caller to edit in place."""

    @property
    def lost_layout(self) -> bool:
        return any(part.lost_layout for part in self._parts)

    def render(self) -> str:
        return "".join(part.render() for part in self._parts)


class _Document:
    """One YAML or JSON document. Unless it is edited, its text is printed unchanged."""

    def __init__(self, text: str, first_line: int) -> None:
        self._text = text
        try:
            self._parsed, self._is_json = json.loads(text), True
        except ValueError:
            self._parsed, self._is_json = _parse(text, first_line), False
        self.edited = _unshared(self._parsed)
        self.lost_layout = False

    def render(self) -> str:
        if self.edited == _unshared(self._parsed):
            return self._text
        if self._is_json:
            return json.dumps(self.edited, indent=2) + "\n"
        text = self._dump(_patch(self._parsed, self.edited))
        self.lost_layout = _unshared(_parse(text, 1)) != self.edited
        return self._dump(_with_block_strings(self.edited)) if self.lost_layout else text

    def _dump(self, document: object) -> str:
        yaml, text = _yaml(), StringIO()
        dash = _commonest_indent(self._text, "- ")
        yaml.indent(_commonest_indent(self._text, r"\w") or 2, dash + 2, dash)
        yaml.dump(document, text)
        return text.getvalue()


class _Resolver(VersionedResolver):
    """Reads dates and a lone `=` as strings, as Kubernetes does, so that they keep their text."""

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


def _commonest_indent(text: str, start: str) -> int:
    """Return the usual indent, from their parent key, of the lines that begin with `start`."""
    pairs = re.findall(rf"(?m)^( *(?:- +)?)[\w./-]+: *(?:#.*)?\n(?=( *){start})", text)
    counted = Counter(len(child) - len(key) for key, child in pairs if len(child) >= len(key))
    return counted.most_common(1)[0][0] if counted else 0


def _unshared(node: Any) -> Any:  # noqa: ANN401
    """Return a deep copy in which aliases are expanded. Scalars keep their quoting."""
    if isinstance(node, Mapping):
        return {key: _unshared(value) for key, value in node.items()}
    return [_unshared(item) for item in node] if isinstance(node, list) else node


def _with_block_strings(value: Any) -> Any:  # noqa: ANN401
    if isinstance(value, dict):
        return {key: _with_block_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_block_strings(item) for item in value]
    return LiteralScalarString(value) if type(value) is str and "\n" in value else value


def _patch(node: Any, edited: Any) -> Any:  # noqa: ANN401
    """Make `node` equal `edited` with as few changes as possible, so that comments survive."""
    if _unshared(node) == edited:
        return node
    if isinstance(node, dict) and isinstance(edited, dict):
        for key in [key for key in node if key not in edited]:
            del node[key]
        for key, value in edited.items():
            if key not in node or _unshared(node[key]) != value:
                node[key] = _patch(node.get(key), value)
        return node
    if isinstance(node, list) and isinstance(edited, list):
        _patch_list(node, edited)
        return node
    return _with_block_strings(edited)


def _patch_list(node: list[Any], edited: Sequence[Any]) -> None:
    added = len(edited) - len(node)
    if added > 0 and _unshared(node) == edited[added:]:
        for index, item in enumerate(edited[:added]):
            node.insert(index, _with_block_strings(item))
        return
    while len(node) > len(edited):
        node.pop()
    for index, item in enumerate(edited):
        if index == len(node):
            node.append(_with_block_strings(item))
        elif (patched := _patch(node[index], item)) is not node[index]:
            node[index] = patched
