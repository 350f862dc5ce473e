"""Printing a daemon's sessions, hosts and schedules as tables."""

from typing import Any

from rich.text import Text

from xbaton._cli.render.session import VERDICT_STYLES, status_text
from xbaton._cli.render.terminal import Row, console, print_messages, print_table
from xbaton._model.manifest import Manifest, State
from xbaton._model.totals import Totals
from xbaton._session.clocks import format_offset
from xbaton_core.problems import Code
from xbaton_core.text import format_bytes, format_instant, format_ns, printable

Json = dict[str, Any]

_SKIPS_SHOWN = 3


def print_sessions(found: list[tuple[Manifest, Totals]]) -> None:
    if not found:
        console().print("There are no such sessions.")
        return
    headings = "Session", "State", "Hosts ok>", "Length>", "Size>", "Step>", "Verdict", "Group"
    rows = (_session_row(*each) for each in found)
    print_table([*headings, "Asked by", ""], rows)


def _session_row(manifest: Manifest, totals: Totals) -> Row:
    notes = ["pinned"] * manifest.pinned + ["expired"] * manifest.expired
    notes += (f"{name}={value}" for name, value in manifest.labels.items())
    return (
        manifest.id,
        _state_cell(manifest),
        f"{totals.ok_host_count} of {totals.host_count}",
        format_ns(totals.recorded_ns) if totals.recorded_ns else "",
        format_bytes(totals.trace_bytes) if totals.trace_bytes else "",
        *_summary_cells(manifest),
        manifest.group or "",
        manifest.requested_by or "",
        " ".join(notes),
    )


def _state_cell(manifest: Manifest) -> Text:
    state = status_text(manifest.state)
    is_abandoned = any(each.problem.has_code(Code.SESSION_ABANDONED) for each in manifest.problems)
    return state + " (abandoned)" if is_abandoned else state


def _summary_cells(manifest: Manifest) -> tuple[str, str | Text]:
    if not (summary := manifest.summary):
        return "", ""
    text = "no straggler" if summary.verdict == "healthy" else "cannot tell"
    if summary.straggler and summary.excess_ms:
        text = printable(f"{summary.straggler} +{format_ns(round(summary.excess_ms * 1e6))}")
    style = VERDICT_STYLES[summary.verdict]
    if summary.verdict == "healthy" and manifest.state is State.PARTIAL:
        text, style = "none in the data that came", VERDICT_STYLES["unknown"]
    if summary.kind and not (summary.kind == "slow_rank" and summary.excess_ms):
        more = ["and more"] if summary.sources[2:] else []
        text, style = printable(" ".join([summary.kind, *summary.sources[:2], *more])), "yellow"
    step = format_ns(round(summary.step_ms * 1e6)) if summary.step_ms else ""
    return step, Text(text, style)


def print_hosts(groups: list[Json]) -> None:
    rows, errors = [], {}
    has_nodes = any(host.get("node") for group in groups for host in group["hosts"])
    for group in groups:
        if group.get("error"):
            errors[group["name"]] = f"group {group['name']}: {group['error']}"
        for host in group["hosts"]:
            offset_ns, bound_ns = host["clock_offset_ns"], host["clock_bound_ns"]
            unchecked = host.get("unchecked") or "not checked yet"
            row = (
                group["name"],
                host["name"] or "",
                host["address"],
                *[host.get("node") or ""] * has_nodes,
                host["kind"] or "",
                status_text(host["status"]) if host["status"] else unchecked,
                "" if host["sources"] is None else str(host["sources"]),
                "" if offset_ns is None else format_offset(offset_ns, bound_ns),
            )
            rows.append(row)
            if host["error"]:
                errors[host["address"]] = f"{host.get('pod') or host['address']}: {host['error']}"
    identity = ["Group", "Host", "Address", *["Node"] * has_nodes]
    print_table([*identity, "Kind", "Status", "Sources>", "Clock offset>"], rows)
    print_messages(errors.values())


def print_schedules(schedules: list[Json]) -> None:
    rows, skips = [], []
    for schedule in schedules:
        fired = [each["session_id"] for each in schedule["firings"] if each["session_id"]]
        skipped = [each for each in schedule["firings"] if each["skipped"]]
        upcoming = _next_run(schedule)
        counts = (str(len(fired)), str(len(skipped)))
        rows.append((schedule["name"], schedule["group"], upcoming, *counts, next(iter(fired), "")))
        if cause := schedule.get("waiting"):
            skips.append(f"{schedule['name']}: waiting: {cause}")
        skips += [
            f"{schedule['name']}: skipped {format_instant(each['slot_ns'])}: {each['skipped']}"
            for each in skipped[:_SKIPS_SHOWN]
        ]
    print_table(["Schedule", "Group", "Next", "Fired>", "Skipped>", "Latest session"], rows)
    print_messages(warnings=skips)


def _next_run(schedule: Json) -> str:
    if step := schedule.get("next_step"):  # An older daemon has neither this nor `waiting`.
        return f"step {step}"
    if schedule.get("waiting"):
        return "waiting"
    return format_instant(schedule["next_ns"]) if schedule["next_ns"] else "never again"
