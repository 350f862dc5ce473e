"""Reading a file of options, or a configuration, in whichever format it has."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from xbaton._model.options.documents import DocumentError, decode_text, parse_json, parse_toml
from xbaton._model.options.fields import describe
from xbaton._model.options.protos import OptionsProto, parse_binary_proto, parse_text_proto

_MAX_FILE_BYTES = 4 << 20


def _parse_yaml(text: str) -> object:
    from xbaton._model.options.yaml_format import parse_yaml  # Most captures read no YAML.

    return parse_yaml(text)


_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys((".yaml", ".yml"), _parse_yaml),
    **dict.fromkeys((".pbtxt", ".txtpb", ".textproto", ".textpb", ".prototxt"), parse_text_proto),
    ".json": parse_json,
    ".toml": parse_toml,
}


def read_document(path: Path) -> Mapping[Any, Any] | OptionsProto:
    """Parse a file, by its suffix or else by its content, or raise DocumentError."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DocumentError(f"cannot be read ({error.strerror})") from None
    if len(content) > _MAX_FILE_BYTES:
        raise DocumentError("it is over the limit of 4 MiB for options or a configuration")
    parser = _PARSERS.get(path.suffix.lower())
    if parser is None and _is_binary(content):
        return parse_binary_proto(content)
    text = decode_text(content)
    if text.lstrip().startswith("```"):
        raise DocumentError("it is wrapped in a Markdown fence; remove the lines with ```")
    try:
        document = (parser or _guess_parser(text))(text) if text.strip() else None
    except RecursionError:
        raise DocumentError("it is nested too deeply") from None
    if document is None:
        raise DocumentError("it is empty")
    if not isinstance(document, Mapping | OptionsProto):
        raise DocumentError(f"it must map option names to values, but holds {describe(document)}")
    return document


def _is_binary(content: bytes) -> bool:
    try:
        return bool(re.search(r"[\x00-\x08\x0b\x0e-\x1f]", decode_text(content)))
    except DocumentError:
        return True


def _guess_parser(text: str) -> Callable[[str], object]:
    if text.lstrip().startswith("{"):
        return parse_json
    if re.search(r"(?m)^[ \t]*(\[[\w.]+\][ \t]*$|[\w.]+[ \t]*=)", text):
        return parse_toml
    if re.search(r"(?m)^[ \t]*\w+[ \t]*[{<]", text) or text.count("service_addresses:") > 1:
        return parse_text_proto
    return _parse_yaml
