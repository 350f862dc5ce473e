"""What the Python API has its child process do.

The caller imports this module too, to name a task. So each task imports what it needs as it runs.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xbaton._library.arguments import Credentials
from xbaton._library.errors import ARGUMENT_TERMS, Error
from xbaton._model.manifest import Manifest, Policy
from xbaton._storage.layout import MANIFEST, RUNS, manifests_at
from xbaton_core.problems import ProblemError
from xbaton_xspace._analysis.diff.changes import Diff
from xbaton_xspace._analysis.report import Report

_ARGUMENT_FOR_FIELD = {
    "service_addresses": "addresses",
    "profiler_options.duration_ms": "duration",
    "profiler_options.repository_path": "out",
}


@dataclass(frozen=True, slots=True)
class Request:
    addresses: tuple[str, ...]
    policy: Policy
    options_file: Path | None
    overrides: dict[str, object]
    """Options that win over the file's, by their fields' names."""
    labels: dict[str, str]
    credentials: Credentials


@dataclass(frozen=True, slots=True)
class Ended:
    manifest: Manifest
    root: Path
    was_open_ended: bool

    @property
    def run(self) -> Path:
        return self.root / RUNS / self.manifest.id


@dataclass(frozen=True, slots=True)
class Origin:
    """What a report was made from."""

    title: str = ""
    manifest: Manifest | None = None
    paths: tuple[Path, ...] = ()
    """A session's folder, or trace files. They are absolute, since the caller may move."""


Analysed = tuple[Report, Origin]


def run_session(request: Request) -> Ended:
    from xbaton._engine.links.link import ConnectionSettings
    from xbaton._library import hosts, planning, running
    from xbaton._model.options.loading import OptionsError
    from xbaton_core.rpc.security import Security

    given, policy = request.credentials, request.policy
    with _in_our_terms():
        security = Security(given.token, given.certificate, given.key, given.ca)
        connection = ConnectionSettings(security, given.server_name)
        try:
            loaded, wanted = planning.read_request(
                request.options_file, request.overrides, hosts.with_ports(request.addresses)
            )
        except OptionsError as error:
            raise Error(re.sub(r"(?m)^command line: ([^:\n]*)", _argument, str(error))) from None
        found = hosts.wait_for_hosts(wanted, policy.wait_ms)
    if planning.names_no_host(loaded, found) and not policy.wait_ms and hosts.lacks_local_agent():
        raise Error(hosts.NO_LOCAL_AGENT)
    with _in_our_terms():
        plan = planning.plan_session(loaded, found, policy, request.labels)
        manifest = running.run_plan(plan, connection)
    manifest.reword_all(ARGUMENT_TERMS)
    has_end = policy.steps or loaded.options.profiler_options.duration_ms
    return Ended(manifest, plan.root.absolute(), was_open_ended=not has_end)


def report_on(ended: Ended) -> Analysed:
    from xbaton._library.running import analyse_locally

    manifest = ended.manifest
    try:
        with _in_our_terms():
            report = analyse_locally(manifest, ended.run)
    except (Error, LookupError) as error:
        raise Error(f"session {manifest.id} has no report: {error}") from None
    return report, Origin(manifest.id, manifest, () if manifest.location else (ended.run,))


def remove_uploaded(ended: Ended) -> None:
    from xbaton._library.running import remove_local_copy

    remove_local_copy(ended.manifest, ended.root)


def analyse(paths: tuple[Path, ...]) -> Analysed:
    from xbaton._traces.analysing import analyse_paths

    # Before the analysis, during which a log folder may gain a newer session.
    runs = [each.parent for each in manifests_at(paths[0]) if each.name == MANIFEST]
    with _in_our_terms():
        report, manifest = analyse_paths(paths)
    read = runs[-1:] if manifest else paths
    return report, Origin(str(paths[0]), manifest, tuple(path.absolute() for path in read))


def compare(
    before: Analysed | Path, after: Analysed | Path, threshold: float
) -> tuple[Diff, tuple[Origin, Origin]]:
    from xbaton._traces.mismatches import capture_mismatches
    from xbaton_xspace._analysis.diff import comparing, pairs

    old, new = (analyse((side,)) if isinstance(side, Path) else side for side in (before, after))
    warnings = capture_mismatches(old[1].manifest, new[1].manifest)
    try:
        return comparing.compare(old[0], new[0], threshold, warnings), (old[1], new[1])
    except pairs.IncomparableError as error:
        raise Error(str(error)) from None


def report_page(report: Report, origin: Origin) -> str:
    from xbaton._web.report_file import report_html

    with _in_our_terms():
        return report_html(report, origin.manifest, [it for it in origin.paths if it.exists()])


def diff_page(changes: Diff, before: Origin, after: Origin) -> str:
    from xbaton._web.diff_file import diff_html

    titles = before.title or "before", after.title or "after"
    return diff_html(changes, *titles, (before.manifest, after.manifest))


@contextmanager
def _in_our_terms() -> Iterator[None]:
    """Turn each error that is meant for the user into an Error, which names no flag."""
    from xbaton_xspace._errors import MergeError, TraceError

    try:
        yield
    except ProblemError as error:
        raise Error(error.problem.worded_with(ARGUMENT_TERMS)) from None
    except (MergeError, TraceError, OSError) as error:
        raise Error(str(error)) from None


def _argument(field: re.Match[str]) -> str:
    return _ARGUMENT_FOR_FIELD.get(field[1], f"options: {field[1]}")
