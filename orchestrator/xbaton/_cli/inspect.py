"""`xbaton inspect`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail, refusing, say

if TYPE_CHECKING:
    from xbaton_xspace._summary import Summary


@click.command()
@click.argument("path", type=flags.PATH)
@flags.as_json
@flags.verify
def inspect(*, path: Path, as_json: bool, verify: bool) -> None:
    """Summarise a trace or a session.

    PATH is an XSpace file, a run, or a log folder for its newest session.
    """
    from xbaton._layout import manifests_at

    with refusing(OSError):
        manifests = manifests_at(path)
    if manifests:
        if manifests[1:]:
            say("note", f"{path} holds {len(manifests)} sessions; this is the newest")
        _inspect_session(manifests[-1], as_json=as_json, verify=verify)
    else:
        _inspect_traces(path, as_json=as_json, verify=verify)


def _inspect_session(path: Path, *, as_json: bool, verify: bool) -> None:
    from xbaton._cli.report import print_session
    from xbaton._folder import read_manifest
    from xbaton_agent._status import SetupError

    with refusing(SetupError):
        manifest = read_manifest(path)
    run = path.resolve().parent
    root = Path(os.path.relpath(run / "../../.."))
    faults = []
    for source in manifest.stored_sources:
        trace = run / Path(source.file or "").name
        if not trace.is_file() or trace.stat().st_size != source.size_bytes:
            faults.append(f"{trace}: it is missing, or is not the size that the manifest states")
        elif verify:
            _summarise(trace, verify=True)
    if as_json:
        click.echo(manifest.to_json())
    else:
        print_session(manifest, root)
    if faults:
        fail("\n".join(faults))


def _inspect_traces(path: Path, *, as_json: bool, verify: bool) -> None:
    import json
    from dataclasses import asdict

    from xbaton._inputs import traces_at

    with refusing(OSError):
        traces = traces_at(path) if path.is_dir() else [path]
    if not traces:
        fail(f"{path}: it holds no session and no *.xplane.pb, directly or in plugins/profile")
    summaries = {trace: _summarise(trace, verify=verify) for trace in traces}
    if as_json:
        files = [{"path": str(trace), **asdict(summary)} for trace, summary in summaries.items()]
        click.echo(json.dumps({"files": files} if path.is_dir() else files[0], indent=2))
        return
    for number, (trace, summary) in enumerate(summaries.items()):
        click.echo("\n" if number else "", nl=False)
        _print_summary(trace, summary)


def _summarise(path: Path, *, verify: bool) -> "Summary":
    from xbaton_xspace._errors import TraceError
    from xbaton_xspace._summary import summarise

    try:
        return summarise(path, parse_all=verify)
    except (TraceError, OSError) as error:
        fail(f"{path}: {error}")


def _print_summary(path: Path, summary: "Summary") -> None:
    from rich.text import Text

    from xbaton._cli.terminal import add_row, console, plain_table, print_messages, print_table
    from xbaton_xspace._text import format_bytes, format_instant, format_ns, plural, printable

    out = console()
    out.print(Text(printable(str(path)), "bold"))
    facts = {"Size": f"{format_bytes(summary.size_bytes)}, {plural(summary.events, 'event')}"}
    facts["Hosts"] = ", ".join(summary.hostnames) or "not recorded"
    facts["Start"] = format_instant(summary.start_ns) if summary.start_ns else "not recorded"
    if summary.start_ns and summary.stop_ns:
        facts["Length"] = format_ns(summary.stop_ns - summary.start_ns)
    if summary.clock_bound_ns is not None:
        facts["Clock"] = f"corrected, ± {format_ns(summary.clock_bound_ns)}"
    elif not summary.merged_part:
        facts["Clock"] = "unmeasured"
    for name, value in facts.items():
        out.print(f"{name + ':':<8}{printable(value)}")
    table = plain_table("Plane", "Lines>", "Events>")
    for plane in summary.planes:
        add_row(table, plane.name, f"{plane.lines:,}", f"{plane.events:,}")
    out.print()
    print_table(out, table)
    print_messages(out, summary.errors, summary.warnings)
