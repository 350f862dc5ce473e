"""Writing a report as JSON, and reading that back."""

import json
from contextlib import suppress

import msgspec
from pydantic import TypeAdapter, ValidationError

from xbaton._storage.folder import refuse_newer_format
from xbaton_core.status import SetupError
from xbaton_xspace._analysis.garbage import without_collection
from xbaton_xspace._analysis.report import FORMAT, Report
from xbaton_xspace._analysis.report_encoding import encode_report, to_plain


def report_to_json(report: Report, indent: int | None = None) -> str:
    """Return ASCII if indented: that is for a terminal, where a name must send no control code."""
    return json.dumps(to_plain(report), indent=indent) if indent else encode_report(report).decode()


@without_collection()
def report_from_json(content: bytes | str, where: str) -> Report:
    # msgspec is several times as quick, but refuses NaN and names that are not UTF-8.
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        if (report := msgspec.json.decode(content, type=Report)).format <= FORMAT:
            return report
    try:
        data = json.loads(content)
        refuse_newer_format(data, FORMAT, where)
        return TypeAdapter(Report).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise SetupError(f"{where}: not a report of `xbaton analyze --json` ({cause})")
