"""Writing a report as JSON, without the copy of it that `dataclasses.asdict` would make."""

import json

import msgspec
import numpy as np

from xbaton_xspace._analysis.report import Report


def encode_report(report: Report) -> bytes:
    """Return compact JSON in UTF-8."""
    try:
        return msgspec.json.encode(report, enc_hook=np.generic.item)
    except UnicodeEncodeError:  # A file's name need not be UTF-8.
        return json.dumps(to_plain(report)).encode()


def to_plain(report: Report) -> object:
    """Return the report as dictionaries and lists."""
    return msgspec.to_builtins(report, enc_hook=np.generic.item)
