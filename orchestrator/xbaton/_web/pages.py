"""Builds each page as one HTML document, with its scripts and styles inline.

A page fetches no assets, so it works from a file, behind any path prefix, and while replicas run
different releases.
"""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template

import msgspec

from xbaton._model.manifest import Manifest
from xbaton_xspace._timeline.model import TimelineWindow

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?function\*?|const|class) (\w+)", re.MULTILINE)
# In this order, since a later rule wins.
_STYLES = [
    "base",
    "frame",
    "widgets",
    "tables",
    "charts",
    "forms",
    "group",
    "jobs",
    "compare",
    "media",
]


@dataclass(frozen=True, slots=True)
class HtmlDocument:
    html: str
    policy: str
    """The Content-Security-Policy, for an HTTP header. The HTML repeats it in a `meta` tag."""


def daemon_page() -> HtmlDocument:
    return build_page("app", connect_src="'self'", data=None)


def session_file(
    report_json: str,
    manifest: Manifest | None,
    windows: Sequence[TimelineWindow] = (),
    left_out: Sequence[str] = (),
) -> HtmlDocument:
    """`left_out` has sentences that say which events the `windows` lack."""
    report = json.loads(report_json, parse_constant=lambda _: None)  # JSON.parse refuses NaN.
    data = {
        "report": report,
        "manifest": manifest and manifest.model_dump(mode="json"),
        "windows": msgspec.to_builtins(list(windows)),
        "left_out": list(left_out),
    }
    return build_page("standalone", connect_src="'none'", data=data)


def build_page(entry: str, connect_src: str, data: object) -> HtmlDocument:
    script, style = _bundle(entry), "".join(_read(f"styles/{name}.css") for name in _STYLES)
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        f"connect-src {connect_src}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    frame = Template(_read("frame.html"))
    html = frame.substitute(policy=policy, style=style, script=script, data=embedded(data))
    return HtmlDocument(html, policy)


def embedded(data: object) -> str:
    """Return JSON in ASCII, in which no name can close the `script` element around it."""
    return json.dumps(data, separators=(",", ":")).replace("<", r"\u003c")


def _bundle(entry: str) -> str:
    """Join a module and everything that it imports into one script, with a scope for each module.

    A page that is opened from a file cannot load modules. Only named imports and `export`
    declarations are understood here.
    """
    scopes: dict[str, str] = {}

    def add(name: str) -> None:
        source = _read(f"scripts/{name}.js")
        for _, imported in _IMPORT.findall(source):
            if imported not in scopes:
                add(imported)
        exports = ", ".join(each for _, each in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1 \2", _IMPORT.sub(r"const \1 = $\2;", source))
        scopes[name] = f"const ${name} = (() => {{\n{body}return {{ {exports} }};\n}})();\n"

    add(entry)
    return "".join(scopes.values())


def _read(name: str) -> str:
    return files("xbaton._web").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
