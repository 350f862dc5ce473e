"""Reading and amending a diagnosis's stored report.

A report is handled as plain JSON, which keeps the fields that only a newer replica knows.
"""

import gzip
import json
import zlib
from typing import Any

from xbaton._model.analysis import Analysis
from xbaton._model.manifest import Summary
from xbaton_core.text import first_few, format_ns

Json = dict[str, Any]

_MAX_NAMED = 4
_STALL_ADVICE = "If this pause is part of the job, such as a checkpoint, there is nothing to do."


def parse(analysis: Analysis | None) -> Json | None:
    """Return the report, or None if there is none or it is damaged."""
    try:
        return dict(json.loads(gzip.decompress((analysis and analysis.report) or b"")))
    except (EOFError, OSError, ValueError, zlib.error):
        return None


def finding_for(report: Json, kind: str, length_ns: int) -> Json | None:
    """The finding that bears out an incident. The history may also hold earlier, other stalls."""
    findings: list[Json] = report.get("findings", [])
    alike = [each for each in findings if each["kind"] == kind]
    if kind == "stall":
        alike.sort(key=lambda each: abs(each["cost_ms"] - length_ns / 1e6))
    elif kind == "hang":  # The ranks may be waiting for one that has died.
        alike = _open_pauses(report) + [each for each in findings if each["kind"] == "died"]
    elif kind == "died":  # It may have been the timeout at the end of a hang.
        alike += [each for each in findings if each["kind"] == "hang"]
    return next(iter(alike), None)


def with_hang_ended(report: Json, summary: Summary, length_ns: int) -> Analysis | None:
    """Turn the report's hang into a stall of its true length. Return None if it has no hang."""
    if not (hang := next(iter(_open_pauses(report)), None)):
        return None
    note = f"this report was made during the pause, and then said: {hang['text']}"
    text = _stall_text(hang, length_ns)
    cost_ms = round(length_ns / 1e6, 1)
    stall = {"kind": "stall", "cost_ms": cost_ms, "text": text, "advice": _STALL_ADVICE}
    hang.update(stall)
    findings = tuple(
        brief.model_copy(update=stall) if whole is hang else brief
        for brief, whole in zip(summary.findings, report["findings"], strict=False)
    )
    summary = summary.model_copy(update={"findings": findings})
    report["notes"] = [*report.get("notes", []), note]
    if hang is report["findings"][0]:
        report["headline"] = text
        summary = summary.model_copy(update={"headline": text, "kind": "stall"})
    return Analysis(summary, gzip.compress(json.dumps(report).encode(), compresslevel=6))


def _open_pauses(report: Json) -> list[Json]:
    """The findings on a pause that was going on. If the job was at work in it, that is a stall."""
    histories = (source.get("history") or {} for source in report.get("sources", []))
    steps = {each["step"] for each in histories if each.get("state") in ("hung", "paused")}
    pauses = [each for each in report.get("findings", []) if each["kind"] in ("hang", "stall")]
    at_those_steps = [each for each in pauses if steps.intersection(each["steps"])]
    return at_those_steps or [each for each in pauses if each["kind"] == "hang"]


def _stall_text(hang: Json, length_ns: int) -> str:
    step = f" in step {hang['steps'][0]}" if hang["steps"] else ""
    text = f"A pause{step} ended after {format_ns(length_ns)}"
    who = first_few(hang["sources"], _MAX_NAMED)
    where = "".join(" in {function}, {file}:{line}".format_map(each) for each in hang["where"][:1])
    if who:
        return f"{text}; {who} held the job up{where}."
    return f"{text}; the job was{where}." if where else f"{text}."
