"""Summarising a session or traces for `inspect`. Only a session or a folder loads pydantic."""

import os
import re
from dataclasses import asdict, replace
from pathlib import Path

import click

from xbaton._cli.exits import fail, print_json, refusing, say
from xbaton._cli.render.trace import print_first_bad, print_summary
from xbaton._storage.layout import MANIFEST, manifests_at
from xbaton_xspace._analysis.first_bad import FirstBadOps, find_first_bad
from xbaton_xspace._errors import TraceError
from xbaton_xspace._importing.debugger.reader import recognises
from xbaton_xspace._merge.messages import other_part
from xbaton_xspace._summary import TraceSummary, summarise, watched_in

_MANIFEST_START = re.compile(rb'\s*\{\s*"format"\s*:\s*\d')


def inspect_path(path: Path, *, as_json: bool, verify: bool) -> None:
    with refusing(OSError):
        manifests = [each for each in manifests_at(path) if _is_manifest(each)]
    if manifests:
        if manifests[1:]:
            say("note", f"{path} holds {len(manifests)} sessions; this is the newest")
        _inspect_session(manifests[-1], as_json=as_json, verify=verify)
    else:
        _inspect_traces(path, as_json=as_json, verify=verify)


def _is_manifest(path: Path) -> bool:
    """Whether a path is a session's manifest. Any other JSON file is read as a Chrome trace."""
    if path.name == MANIFEST or not path.is_file():
        return True
    with path.open("rb") as file:
        return bool(_MANIFEST_START.match(file.read(256)))


def _inspect_session(path: Path, *, as_json: bool, verify: bool) -> None:
    from xbaton._cli.render.session import gather_command, print_session
    from xbaton._model.manifest import State
    from xbaton._storage.folder import read_manifest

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
    is_partial = bool(faults) or manifest.state is not State.COMPLETE
    is_partial |= any(source.left_on_agent for source in manifest.sources)
    verdict = find_first_bad(watched, is_partial=is_partial)
    if as_json:
        _print_json(manifest.model_dump(mode="json"), verdict)
    else:
        root = Path(os.path.relpath(run / "../../.."))
        print_session(manifest, root, gather_command(manifest, root))
        print_first_bad(verdict)
    if faults:
        fail("\n".join(faults))


def _inspect_traces(path: Path, *, as_json: bool, verify: bool) -> None:
    found: list[tuple[Path, TraceSummary]] = []
    for trace in _traces_in(path) if path.is_dir() else [path]:
        try:
            found += [(trace, summary) for summary in summarise(trace, parse_all=verify)]
        except (TraceError, OSError) as error:
            fail(f"{trace}: {error}")
    # A folder can hold a trace both alone and merged.
    watched = {(each.source, each.coverage): each for _, one in found for each in one.watched}
    is_partial = any(_lacks_sources(one) for _, one in found)
    verdict = find_first_bad(watched.values(), is_partial=is_partial)
    if as_json:
        files = [{"path": str(trace), **asdict(summary)} for trace, summary in found]
        for file in files:
            del file["watched"]
        _print_json({"files": files} if path.is_dir() or files[1:] else files[0], verdict)
        return
    for number, (trace, summary) in enumerate(found):
        click.echo("\n" if number else "", nl=False)
        print_summary(trace, summary, is_alone=sum(each == trace for each, _ in found) == 1)
    print_first_bad(verdict)


def _traces_in(path: Path) -> list[Path]:
    from xbaton._traces.inputs import traces_at

    with refusing(OSError):
        traces = traces_at(path) + ([path] if recognises(path) else [])
    if not traces:
        lacking = "no session and no *.xplane.pb, directly or in plugins/profile"
        fail(f"{path}: it holds {lacking}, and no debugger dump")
    return traces


def _lacks_sources(summary: TraceSummary) -> bool:
    """Whether this is a merged file that some of its session's sources are missing from."""
    return bool(summary.merged_part and (summary.errors or any(map(other_part, summary.warnings))))


def _print_json(result: dict[str, object], verdict: FirstBadOps | None) -> None:
    print_json(result | ({"inf_or_nan": verdict.as_json()} if verdict else {}))
