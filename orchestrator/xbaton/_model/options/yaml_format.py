"""Reading and writing the YAML of options and configurations.

The dialect is YAML 1.1 as PyYAML reads it, since files written for the first release must keep
their meaning. ruamel.yaml's own 1.1 differs in details, which the classes here undo. They also
allow tabs, keep unquoted values as they were typed, and refuse input that is costly to expand.
"""
# ruff: noqa: ANN401  The library's own hooks take and return Any.

import re
from collections.abc import Hashable
from contextlib import suppress
from io import StringIO
from typing import Any

from ruamel.yaml import YAML, AliasEvent, MappingNode, ScalarEvent
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import Reader
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner

from xbaton._model.options.documents import DocumentError
from xbaton._model.options.scalars import Unquoted

_MAX_ALIASED_CHARACTERS = 4 << 20
_CHARACTERS_PER_NODE = 16
_MAX_OPEN_BRACKETS = 100
_STANDARD_TAG = "tag:yaml.org,2002:"
_UNQUOTED_PREFIX = "unquoted:"
_KEPT_AS_TYPED = {_STANDARD_TAG + name for name in ("int", "float", "bool", "timestamp", "value")}
# The library raises these for text that does not fit its tag.
_BAD_SCALAR_ERRORS = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
# Only ruamel.yaml takes these for booleans or numbers: y, -_1, 1e+3 and 1.0e3.
_PLAIN_TEXT = re.compile(r"[yYnN]|[-+.]_.*|[-+0-9_]+[eE].*|[-+0-9_.]+[eE][0-9]+")
# A pattern in the text around a syntax error, and the advice for it. The first match is used.
_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"\{\{", "fill in the template first, or put the value in quotes"),
    (r"\$\{", "variables are not expanded; write the value out"),
    (
        r"(?:^|[\s\[,])\*[/ .]",
        'put a value that starts with * in quotes: "*/5 * * * *" or "*.example:8471"',
    ),
    (r"(?i)\[[0-9a-f.]*:[0-9a-f.]*:[0-9a-f:.]*\]", 'put an IPv6 address in quotes: "[::1]:8471"'),
    (r"\S\[[0-9][0-9,-]*\]", 'put a range of hosts in quotes: "node[01-04]:8471"'),
    (r"[\s\[,][@%`]", "put a value that starts with @, % or ` in quotes"),
)


def parse_yaml(text: str) -> object:
    try:
        documents = [each for each in _yaml().load_all(text) if each is not None]
    except MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        hint = _hint(text, mark.index) if mark else ""
        problem = re.sub(r"\(('.*'),\)$", r"\1", str(error.problem))  # One message shows a tuple.
        raise DocumentError(f"not valid YAML{where}: {problem}{hint}") from None
    except YAMLError as error:
        raise DocumentError(f"not valid YAML: {' '.join(str(error).split())}") from None
    if len(documents) > 1:
        raise DocumentError(f"it holds {len(documents)} YAML documents; keep one")
    return documents[0] if documents else None


def format_yaml(document: object) -> str:
    yaml, text = _yaml(), StringIO()
    yaml.default_flow_style = yaml.allow_unicode = yaml.sort_base_mapping_type_on_output = False
    yaml.width = 1 << 20  # The library folds a long key, which is not valid YAML.
    yaml.dump(document, text)
    return text.getvalue()


def _yaml() -> Any:
    yaml: Any = YAML(typ="safe", pure=True)
    yaml.Reader, yaml.Scanner, yaml.Resolver = _Reader, _Scanner, _Resolver
    yaml.Composer, yaml.Constructor = _Composer, _Constructor
    return yaml


def _hint(text: str, index: int) -> str:
    """Return advice on the syntax error at `index`. Nearby quoted text is valid, so is skipped."""
    before = re.split(r"[\n\"']", text[max(0, index - 60) : index])[-1]
    after = re.split(r"[\n\"']| #", text[index : index + 60])[0]
    return next((f"; {hint}" for pattern, hint in _HINTS if re.search(pattern, before + after)), "")


def _error(problem: str, mark: Any) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=mark)


class _Reader(Reader):
    forward = Reader.forward_1_1  # Unicode's line separators also end a line.


class _Scanner(Scanner):
    def scan_to_next_token(self) -> None:
        """Also skip tabs, except in indentation."""
        if self.flow_level > _MAX_OPEN_BRACKETS:  # Scanning is quadratic in this depth.
            raise RecursionError
        reader, previous_end = self.reader, self.reader.index
        super().scan_to_next_token()
        while reader.peek() == "\t":
            blanks = len(self._ahead(r"[ \t]*"))
            starts_line = reader.index - reader.column >= previous_end
            if starts_line and reader.peek(blanks) not in "#\n\0":
                return
            reader.forward(blanks)
            super().scan_to_next_token()

    def scan_plain(self) -> Any:
        """Let a key's colon stand right before a bracket or a comma, as in `{hosts:[w0:1]}`."""
        token, reader = super().scan_plain(), self.reader
        if self.flow_level and reader.peek(-1) == ":" and reader.peek() in ",[]{}":
            token.value = token.value[:-1].rstrip(" \n")
            reader.pointer, reader.index = reader.pointer - 1, reader.index - 1
            reader.column -= 1
        return token

    def scan_anchor(self, token_class: Any) -> Any:
        """Allow only letters, digits, - and _ in a name, so that `*name: value` is a pair."""
        reader, start = self.reader, self.reader.get_mark()
        reader.forward(len(typed := self._ahead(r".[0-9A-Za-z_-]*")))
        if not typed[1:] or not self._ahead(r"[\s\0?:,\]}%@`]"):
            problem = f"expected alphabetic or numeric character, but found {reader.peek()!r}"
            raise _error(problem, reader.get_mark())
        return token_class(typed[1:], start, reader.get_mark())

    def scan_block_scalar_indentation(self) -> Any:
        """Allow blank lines of any length at the start of a `|` or `>` block."""
        self.reader.forward(len(blank := self._ahead(r"(?: *\n)*+")))
        breaks, indent, end = super().scan_block_scalar_indentation()
        return ["\n" * blank.count("\n"), *breaks], indent, end

    def scan_yaml_directive_value(self, start_mark: Any) -> Any:
        """Read a file that declares any `%YAML 1.x` as 1.1."""
        return super().scan_yaml_directive_value(start_mark)[0], 1

    def _ahead(self, pattern: str) -> str:
        match = re.compile(pattern).match(self.reader.buffer, self.reader.pointer)
        return match[0] if match else ""


class _Resolver(VersionedResolver):
    processing_version = (1, 1)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if isinstance(value, str) and _PLAIN_TEXT.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


class _Composer(Composer):
    """Marks unquoted values, and counts the characters that the aliases would expand to."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._expanded_size = self._aliased_size = 0
        self._anchor_sizes: dict[str, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, size_before = self.parser.peek_event(), self._expanded_size
        if isinstance(event, AliasEvent):
            node = super().compose_node(parent, index)
            if (size := self._anchor_sizes.get(event.anchor)) is None:
                raise _error(f"*{event.anchor} is used inside itself", event.start_mark)
            self._expanded_size += size
            self._aliased_size += size
            if self._aliased_size > _MAX_ALIASED_CHARACTERS:
                raise _error("its aliases stand for more than 4 MiB of text", event.start_mark)
            return node
        if event.anchor in self.anchors:
            raise _error(f"&{event.anchor[:70]} is given twice; keep one", event.start_mark)
        node = super().compose_node(parent, index)
        self._expanded_size += _CHARACTERS_PER_NODE + len(getattr(event, "value", ""))
        if event.anchor:
            self._anchor_sizes[event.anchor] = self._expanded_size - size_before
        if isinstance(event, ScalarEvent) and event.implicit[0] and node.tag in _KEPT_AS_TYPED:
            node.tag = _UNQUOTED_PREFIX + node.tag
        return node


class _Constructor(SafeConstructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except _BAD_SCALAR_ERRORS:
            tag = node.tag.replace(_STANDARD_TAG, "!!")
            raise _error(f"this is no {tag}; remove the tag", node.start_mark) from None

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Refuse a repeated key, also beside a `<<`, where the library would not."""
        if isinstance(node, MappingNode):
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key.value, str)):
                if key.value in seen:
                    raise _error(f"{key.value[:70]} is given twice; keep one", key.start_mark)
                seen.add(key.value)
            self.flatten_mapping(node)
            for key, _ in node.value:
                if not isinstance(self.construct_object(key), Hashable):
                    raise _error("found unhashable key", key.start_mark)
        return dict(self.construct_pairs(node, deep))

    def flatten_mapping(self, node: Any) -> None:
        """Allow several `<<` in a mapping that is itself merged. The later one wins."""
        merges_first, node.value = sorted(node.value, key=lambda pair: pair[0].value != "<<"), []
        for pair in merges_first:
            super().flatten_mapping(single := MappingNode(node.tag, [pair]))
            node.value += single.value

    def construct_unquoted(self, tag: str, node: Any) -> str:
        with suppress(*_BAD_SCALAR_ERRORS):  # The text only looks like its tag, as 2027-13-01 does.
            return Unquoted.of(node.value, self.yaml_constructors[tag](self, node))
        return str(node.value)

    def construct_integer(self, node: Any) -> int:
        """Do not read 0500 as octal, or 1:30 as ninety."""
        digits = node.value.replace("_", "")
        return int(digits, 0 if re.match(r"[+-]?0[xb]", digits) else 10)

    def construct_date(self, node: Any) -> Any:
        """Parse a date. Bad text raises one of _BAD_SCALAR_ERRORS, for the usual message."""
        match: Any = self.timestamp_regexp.match(node.value)
        return self.construct_yaml_timestamp(node, match.groupdict())


_Constructor.add_multi_constructor(_UNQUOTED_PREFIX, _Constructor.construct_unquoted)
_Constructor.add_constructor(f"{_STANDARD_TAG}int", _Constructor.construct_integer)
_Constructor.add_constructor(f"{_STANDARD_TAG}timestamp", _Constructor.construct_date)
_Constructor.add_constructor(f"{_STANDARD_TAG}omap", _Constructor.construct_yaml_pairs)
