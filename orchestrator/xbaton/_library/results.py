"""What the Python API returns: the JSON's fields, a short text, and a page."""

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from xbaton._library import tasks
from xbaton._library.arguments import FilePath, path_of
from xbaton._library.child import in_child
from xbaton._library.errors import Error, first_lines
from xbaton._library.notebooks import cell_html
from xbaton._library.tasks import Ended, Origin
from xbaton._model.manifest import HostRecord, Manifest, State
from xbaton._storage.layout import RUNS
from xbaton_core.files import write_whole
from xbaton_core.status import Status
from xbaton_core.text import format_ns, plural
from xbaton_xspace._analysis import report as plain_report
from xbaton_xspace._analysis.diff import changes as plain_diff

Finding = plain_report.Finding


class _Shown(ABC):
    """What a frozen dataclass from the analysis gains, to become a result.

    A result keeps its origin outside its fields, so that `dataclasses.asdict` gives the JSON.
    """

    @abstractmethod
    def _page(self) -> str: ...

    def save(self, path: FilePath) -> None:
        """Write the page as one `.html` file that needs no network, or the data as `.json`."""
        file = path_of("path", path)
        if file.suffix.lower() not in (".html", ".htm", ".json"):
            raise Error(f"path: {file} must end in .html for the page, or in .json for the data")
        is_json = file.suffix.lower() == ".json"
        text = json.dumps(asdict(self), indent=2) if is_json else self._page()  # type: ignore[call-overload]
        try:
            write_whole(file, text.encode(), durable=False)
        except OSError as error:
            raise Error(f"path: {file} cannot be written ({error.strerror})") from None

    def _repr_html_(self) -> str:
        return cell_html(self._page, repr(self))

    def __getstate__(self) -> dict[str, object]:
        return _fields_of(self) | vars(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)


class Report(_Shown, plain_report.Report):
    """What is wrong with a job, and where its time goes, as `xbaton analyze --json` prints it."""

    __module__ = "xbaton"
    _origin = Origin()

    @property
    def path(self) -> Path | None:
        """The session's folder on this machine, if the report is of one."""
        return next(iter(self._origin.paths), None) if self._origin.manifest else None

    def _page(self) -> str:
        return in_child(partial(tasks.report_page, self, self._origin)).unwrap()

    def __repr__(self) -> str:
        step = f", {format_ns(round(self.step_ms * 1e6))} a step" if self.step_ms else ""
        found = [f"{each.kind}: {each.text}" for each in self.findings] or [self.headline]
        opening = f"Report on {plural(len(self.sources), 'source')}{step}"
        errors = _problems(self._origin.manifest, "errors") if self._origin.manifest else []
        rest = first_lines(errors, "error: ") + first_lines(self.notes, "note: ")
        return "\n  ".join([opening, *first_lines(found), *rest])


class Diff(_Shown, plain_diff.Diff):
    """What changed between two captures, as `xbaton diff --json` prints it."""

    __module__ = "xbaton"
    _origins = Origin(), Origin()

    def _page(self) -> str:
        return in_child(partial(tasks.diff_page, self, *self._origins)).unwrap()

    def __repr__(self) -> str:
        said = first_lines(filter(None, [self.headline, self.cause]))
        return "\n  ".join([*said, *first_lines(self.notes, "note: ")])


@dataclass(frozen=True, repr=False, eq=False)
class Capture:
    """A session that has ended, with the main fields of its manifest."""

    __module__ = "xbaton"

    id: str
    state: Literal["complete", "partial"]
    errors: list[str]
    """The hosts' errors, each after its host's name, and then the session's own."""
    warnings: list[str]
    hosts: list[HostRecord]
    labels: dict[str, str]
    first_step: int | None
    start_ns: int | None
    stop_ns: int | None
    path: Path | None
    """The session's folder, or None if the session is in a bucket."""
    merged: list[Path]
    """The merged timeline's files on this machine."""
    location: str | None
    """The bucket's URL."""
    _ended: Ended = field(repr=False)

    @cached_property
    def report(self) -> Report:
        """The analysis, which runs when it is first needed."""
        return report_of(*in_child(partial(tasks.report_on, self._ended)).unwrap())

    def save(self, path: FilePath) -> None:
        """Write the report's page as one `.html` file, or its data as `.json`."""
        self.report.save(path)

    def _repr_html_(self) -> str:
        return cell_html(lambda: self.report._page(), repr(self))  # noqa: PLW0108, SLF001

    def __repr__(self) -> str:
        healthy = sum(host.status is Status.OK for host in self.hosts)
        hosts = f"{healthy:,} of {plural(len(self.hosts), 'host')}"
        opening = f"Capture {self.id} is {self.state}: {hosts} ok"
        problems = first_lines(self.errors, "error: ") + first_lines(self.warnings, "warning: ")
        return "\n  ".join([opening, *problems, f"in {place_of(self._ended)}"])


def report_of(plain: plain_report.Report, origin: Origin) -> Report:
    report = Report(**_fields_of(plain))
    vars(report)["_origin"] = origin
    return report


def origin_of(report: Report) -> Origin:
    return report._origin  # noqa: SLF001


def diff_of(plain: plain_diff.Diff, origins: tuple[Origin, Origin]) -> Diff:
    changes = Diff(**_fields_of(plain))
    vars(changes)["_origins"] = origins
    return changes


def capture_of(ended: Ended) -> Capture:
    manifest, is_here = ended.manifest, not ended.manifest.location
    return Capture(
        id=manifest.id,
        state="complete" if manifest.state is State.COMPLETE else "partial",
        errors=_problems(manifest, "errors"),
        warnings=_problems(manifest, "warnings"),
        hosts=manifest.hosts,
        labels=manifest.labels,
        first_step=manifest.first_step,
        start_ns=manifest.start_ns,
        stop_ns=manifest.stop_ns,
        path=ended.run if is_here else None,
        merged=[ended.root / name for name in manifest.merged if is_here],
        location=manifest.location,
        _ended=ended,
    )


def place_of(ended: Ended) -> str:
    return f"{ended.manifest.location or ended.root}/{RUNS / ended.manifest.id}"


def _problems(manifest: Manifest, kind: Literal["errors", "warnings"]) -> list[str]:
    of_hosts = [f"{host.name}: {text}" for host in manifest.hosts for text in getattr(host, kind)]
    return [*of_hosts, *getattr(manifest, kind)]


def _fields_of(record: Any) -> dict[str, Any]:  # noqa: ANN401
    return {each.name: getattr(record, each.name) for each in fields(record)}
