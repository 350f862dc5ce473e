"""Printing a daemon's jobs, and the nodes that their findings blame."""

from typing import Any

from rich.text import Text

from xbaton._cli.render.terminal import Row, console, print_messages, print_table
from xbaton_core.text import format_instant, format_ns, printable

Json = dict[str, Any]

_STYLES = {"died": "red", "hang": "red", "overdue": "yellow", "running": "green", "ended": "dim"}


def print_jobs(found: Json) -> None:
    if found["jobs"]:
        headings = ["Group", "State", "Hosts>", "Step>", "Last finding", "Session"]
        print_table(headings, map(_job_row, found["jobs"]))
    elif not found["parents"]:
        console().print("No group has `per_job: true`, so the daemon looks for no jobs.")
    elif not found["warnings"]:
        console().print("No job with agents has been found.")
    if found["nodes"]:
        console().print()
        headings = ["Node", "Blamed by jobs>", "Findings", "Latest"]
        print_table(headings, map(_node_row, found["nodes"]))
    print_messages(warnings=[*found["warnings"], *filter(None, map(_gap, found["jobs"]))])


def _job_row(job: Json) -> Row:
    finding, text = job["last_finding"], ""
    if finding:
        names = [each["pod"] or each["node"] or each["name"] for each in finding["culprits"]]
        text = " ".join([finding["kind"], *names[:2], *["and more"] * bool(names[2:])])
    return (
        job["group"],
        Text(job["state"].replace("_", " "), _STYLES.get(job["state"], "")),
        str(job["gist"]["hosts"]) if job["gist"] else "",
        format_ns(round(job["step_ms"] * 1e6)) if job["step_ms"] else "",
        printable(text),
        finding["session"] if finding else "",
    )


def _node_row(node: Json) -> Row:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in node["kinds"].items())
    return printable(node["node"]), str(node["jobs"]), kinds, format_instant(node["last_ns"])


def _gap(job: Json) -> str | None:
    """Why a job's state may not be the whole truth."""
    group, gist = job["group"], job["gist"]
    if gist and gist["unwatched_hosts"]:
        count = f"{gist['unwatched_hosts']:,} of {gist['hosts']:,}"
        return f"{group}: {count} hosts are not watched; see xbaton top --group {group}"
    return job["error"] and f"{group}: {job['error']}"
