"""A session's page as one file, which needs no daemon and no network."""

from collections.abc import Sequence
from pathlib import Path

from xbaton._model.manifest import Manifest
from xbaton._traces.report_json import report_to_json
from xbaton._web.pages import session_file
from xbaton_xspace._analysis.report import Report


def report_html(report: Report, manifest: Manifest | None, paths: Sequence[Path]) -> str:
    """`paths` is what was analysed: a session's run folder, or trace files. It may be empty."""
    return session_file(report_to_json(report), manifest).html
