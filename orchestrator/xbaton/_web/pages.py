"""Putting a page together. Each is one document, which asks for no script, style or font.

So a page works from a file, behind any path prefix, and while replicas run different releases.
"""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from xbaton._model.manifest import Manifest

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?function\*?|const|class) (\w+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Page:
    html: str
    policy: str
    """Its Content-Security-Policy, which it also states itself."""


def daemon_page() -> Page:
    return _page("app", connects_to="'self'", data=None)


def session_file(report_json: str, manifest: Manifest | None) -> Page:
    report = json.loads(report_json, parse_constant=lambda _: None)  # JavaScript reads no NaN.
    data = {"report": report, "manifest": manifest and manifest.model_dump(mode="json")}
    return _page("file", connects_to="'none'", data=data)


def _page(entry: str, connects_to: str, data: object) -> Page:
    script, style = _linked(entry), _read("style.css")
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        f"connect-src {connects_to}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    # Without a `<`, no name can end the element that holds the data.
    inert = json.dumps(data, separators=(",", ":")).replace("<", r"\u003c")
    frame = Template(_read("frame.html"))
    return Page(frame.substitute(policy=policy, style=style, script=script, data=inert), policy)


def _linked(entry: str) -> str:
    """Join a module and all that it imports, each in a scope of its own.

    A page from a file cannot load modules. Ours use only named imports, and export declarations.
    """
    scopes: dict[str, str] = {}

    def add(name: str) -> None:
        source = _read(f"scripts/{name}.js")
        for _, needed in _IMPORT.findall(source):
            if needed not in scopes:
                add(needed)
        exports = ", ".join(each for _, each in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1 \2", _IMPORT.sub(r"const \1 = $\2;", source))
        scopes[name] = f"const ${name} = (() => {{\n{body}return {{ {exports} }};\n}})();\n"

    add(entry)
    return "".join(scopes.values())


def _read(name: str) -> str:
    return files("xbaton._web").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
