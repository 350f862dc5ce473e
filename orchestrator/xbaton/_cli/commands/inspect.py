"""`xbaton inspect`."""

import json
import os
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail, refusing, say

if TYPE_CHECKING:
    from xbaton_xspace._analysis.first_bad import Verdict
    from xbaton_xspace._summary import Summary

_MANIFEST_START = re.compile(rb'\s*\{\s*"format"\s*:\s*\d')


@click.command()
@click.argument("path", type=flags.PATH)
@flags.as_json
@flags.verify
def inspect(*, path: Path, as_json: bool, verify: bool) -> None:
    """Summarise a trace or a session.

    PATH is anything that convert reads, a run, or a log folder for its newest session. Where
    TensorFlow's debugger was on, this names the first op that produced Inf or NaN.
    """
    from xbaton._storage.layout import manifests_at

    with refusing(OSError):
        manifests = [each for each in manifests_at(path) if _is_manifest(each)]
    if manifests:
        if manifests[1:]:
            say("note", f"{path} holds {len(manifests)} sessions; this is the newest")
        _inspect_session(manifests[-1], as_json=as_json, verify=verify)
    else:
        _inspect_traces(path, as_json=as_json, verify=verify)


def _is_manifest(path: Path) -> bool:
    """Other JSON is taken for a Chrome trace."""
    from xbaton._storage.layout import MANIFEST

    if path.name == MANIFEST or not path.is_file():
        return True
    with path.open("rb") as file:
        return bool(_MANIFEST_START.match(file.read(256)))


def _inspect_session(path: Path, *, as_json: bool, verify: bool) -> None:
    from xbaton._cli.render.session import print_session
    from xbaton._model.manifest import State
    from xbaton._storage.folder import read_manifest
    from xbaton_core.status import SetupError
    from xbaton_xspace._analysis.first_bad import judge
    from xbaton_xspace._errors import TraceError
    from xbaton_xspace._summary import summarise, watched_in

    with refusing(SetupError):
        manifest = read_manifest(path)
    run = path.resolve().parent
    faults, watched = [], []
    stored = [(host, source) for host in manifest.hosts for source in host.sources if source.file]
    for host, source in stored:
        trace = run / Path(source.file or "").name
        if not trace.is_file() or trace.stat().st_size != source.size_bytes:
            faults.append(f"{trace}: it is missing, or is not the size that the manifest states")
            continue
        try:
            if verify:
                summarise(trace, parse_all=True)
            watched += [replace(each, host=host.name) for each in watched_in(trace, source.name)]
        except (TraceError, OSError) as error:
            faults.append(f"{trace}: {error}")
    verdict = judge(watched, is_partial=bool(faults) or manifest.state is not State.COMPLETE)
    if as_json:
        _print_json(manifest.model_dump(mode="json"), verdict)
    else:
        print_session(manifest, Path(os.path.relpath(run / "../../..")))
        _print_verdict(verdict)
    if faults:
        fail("\n".join(faults))


def _inspect_traces(path: Path, *, as_json: bool, verify: bool) -> None:
    from xbaton_xspace._analysis.first_bad import judge
    from xbaton_xspace._errors import TraceError
    from xbaton_xspace._summary import summarise

    found: list[tuple[Path, Summary]] = []
    for trace in _traces_at(path):
        try:
            found += [(trace, summary) for summary in summarise(trace, parse_all=verify)]
        except (TraceError, OSError) as error:
            fail(f"{trace}: {error}")
    # A folder can hold a trace both alone and merged.
    watched = {(each.source, each.coverage): each for _, one in found for each in one.watched}
    verdict = judge(watched.values(), is_partial=any(_lacks_sources(one) for _, one in found))
    if as_json:
        files = [{"path": str(trace), **asdict(summary)} for trace, summary in found]
        for file in files:
            del file["watched"]
        _print_json({"files": files} if path.is_dir() or files[1:] else files[0], verdict)
        return
    for number, (trace, summary) in enumerate(found):
        click.echo("\n" if number else "", nl=False)
        _print_summary(trace, summary, is_alone=sum(each == trace for each, _ in found) == 1)
    _print_verdict(verdict)


def _traces_at(path: Path) -> list[Path]:
    from xbaton._traces.inputs import traces_at
    from xbaton_xspace._importing.debugger import reader as debugger

    if not path.is_dir():
        return [path]
    with refusing(OSError):
        traces = traces_at(path) + ([path] if debugger.recognises(path) else [])
    if not traces:
        fail(
            f"{path}: it holds no session and no *.xplane.pb, directly or in plugins/profile, "
            "and no debugger dump"
        )
    return traces


def _lacks_sources(summary: "Summary") -> bool:
    elsewhere = (text.endswith("not in this file") for text in summary.warnings)
    return bool(summary.merged_part and (summary.errors or any(elsewhere)))


def _print_json(result: dict[str, object], verdict: "Verdict | None") -> None:
    extra = {"inf_or_nan": verdict.as_json()} if verdict else {}
    click.echo(json.dumps(result | extra, indent=2))


def _print_verdict(verdict: "Verdict | None") -> None:
    from xbaton._cli.render.first_bad import print_verdict

    if verdict:
        print_verdict(verdict)


def _print_summary(path: Path, summary: "Summary", *, is_alone: bool) -> None:
    from rich.text import Text

    from xbaton._cli.render.terminal import (
        add_row,
        console,
        plain_table,
        print_messages,
        print_table,
    )
    from xbaton_core.text import format_bytes, format_instant, format_ns, plural, printable

    out = console()
    out.print(Text(printable(str(path) if is_alone else f"{path}: {summary.source}"), "bold"))
    size = format_bytes(summary.size_bytes)
    size += "" if summary.size_bytes == path.stat().st_size else " as an XSpace"
    facts = {"Size": f"{size}, {plural(summary.events, 'event')}"}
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
