"""PyYAML's safe loader, adapted to files that people type."""

import re
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import yaml

from xbaton._model.options.scalars import Unquoted

_STANDARD = "tag:yaml.org,2002:"
_UNQUOTED = "tag:xbaton:unquoted"
_KEPT_AS_TYPED = {_STANDARD + name for name in ("int", "float", "bool", "timestamp", "value")}
# PyYAML's constructors let these out for text that does not fit its tag.
_BAD_SCALAR = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
_BLANKS = re.compile(r"[ \t]*")
_MAX_ALIASED_SIZE = 4 << 20
_SIZE_OF_A_NODE = 16


class Loader(yaml.SafeLoader):
    """Keeps unquoted values as typed, allows tabs, and refuses repeated keys and alias bombs."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text = text
        self._size = 0
        """Of the document so far, in characters, with each alias written out."""
        self._aliased_size = 0
        self._anchor_sizes: dict[str | None, int] = {}

    def scan_to_next_token(self) -> None:
        """Skip tabs wherever YAML allows them, which is anywhere but in indentation."""
        previous_end = self.index
        super().scan_to_next_token()
        while self._text.startswith("\t", self.index):
            end = _BLANKS.match(self._text, self.index).end()  # type: ignore[union-attr]
            starts_line = self.index - self.column >= previous_end
            if starts_line and not self.flow_level and self._text[end : end + 1] not in "#\n":
                return
            self.forward(end - self.index)
            super().scan_to_next_token()

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event, size_before = self.peek_event(), self._size  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        if not isinstance(event, yaml.AliasEvent):
            self._size += _SIZE_OF_A_NODE + len(getattr(event, "value", ""))
            if event.anchor:
                self._anchor_sizes[event.anchor] = self._size - size_before
            return node
        if (size := self._anchor_sizes.get(event.anchor)) is None:
            raise _error(f"*{event.anchor} is used inside itself", event.start_mark)
        self._size += size
        self._aliased_size += size
        if self._aliased_size > _MAX_ALIASED_SIZE:
            raise _error("its aliases stand for more than 4 MiB of text", event.start_mark)
        return node

    def resolve(self, kind: type[yaml.Node], value: str, implicit: object) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        return _UNQUOTED if tag in _KEPT_AS_TYPED else tag

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        try:
            return super().construct_object(node, deep)
        except _BAD_SCALAR:
            tag = node.tag.replace(_STANDARD, "!!")
            raise _error(f"this is no {tag}; remove the tag", node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        uses: Counter[str] = Counter()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key.value, str):
                uses[key.value] += 1
                if uses[key.value] > 1:
                    raise _error(f"{key.value[:70]} is given twice; keep one", key.start_mark)
        return super().construct_mapping(node, deep)

    def construct_unquoted(self, node: yaml.ScalarNode) -> str:
        tag = super().resolve(yaml.ScalarNode, node.value, (True, False))  # type: ignore[no-untyped-call]
        with suppress(*_BAD_SCALAR):  # It only looks like one, as 2027-13-01 does.
            return Unquoted.of(node.value, self.yaml_constructors[tag](self, node))
        return str(node.value)

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        """Do not read 0500 as octal, or 1:30 as ninety."""
        digits = node.value.replace("_", "")
        return int(digits, 0 if re.match(r"[+-]?0[xb]", digits) else 10)


Loader.add_constructor(_UNQUOTED, Loader.construct_unquoted)
Loader.add_constructor(f"{_STANDARD}int", Loader.construct_integer)


def _error(problem: str, mark: Any) -> yaml.MarkedYAMLError:  # noqa: ANN401
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
