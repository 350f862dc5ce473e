"""Analysing whatever a user names: a session, a run or log folder, trace files, or a report."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from xbaton._model.manifest import Manifest
from xbaton._storage.folder import read_manifest
from xbaton._storage.layout import MANIFEST, manifests_at
from xbaton._traces.dumps import find_dumps, report_on_dumps
from xbaton._traces.inputs import find_inputs, import_inputs
from xbaton._traces.report_json import report_from_json
from xbaton._traces.sessions import analyse_session, shortened
from xbaton_core.status import SetupError
from xbaton_core.text import distinct
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._analysis.analysis import analyse
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, read_sources
from xbaton_xspace._analysis.report import Report
from xbaton_xspace._errors import MergeError, TraceError
from xbaton_xspace._format.file_types import explaining_damage
from xbaton_xspace._format.outline import Outline, peek_environment, read_outline
from xbaton_xspace._format.wire import open_data
from xbaton_xspace._importing.recognition import Format, as_xspaces
from xbaton_xspace._merge.merge import MergeInput, peek_file
from xbaton_xspace._merge.messages import by_source, is_about_absent_source

_REPORT_START = re.compile(rb'\s*\{\s*"verdict"\s*:')


def analyse_paths(paths: Sequence[Path]) -> tuple[Report, Manifest | None]:
    """Return the report and, if the paths name a session, its manifest. Raise SetupError."""
    try:
        if len(paths) == 1 and _is_report(paths[0]):
            return report_from_json(paths[0].read_bytes(), str(paths[0])), None
        manifests = manifests_at(paths[0]) if len(paths) == 1 else []
        if not (sessions := [path for path in manifests if path.name == MANIFEST]):
            if dumps := find_dumps(paths):
                return report_on_dumps(dumps), None
            return _analyse_files(paths), None
        manifest = read_manifest(sessions[-1])
        report = analyse_session(manifest, sessions[-1].parent)
    except (MergeError, TraceError) as error:
        raise SetupError(str(error)) from None
    except OSError as error:
        raise SetupError(f"{error.filename}: it cannot be read ({error.strerror})") from None
    note = f"{paths[0]} holds {len(sessions)} sessions; this is the newest"
    return replace(report, notes=[*report.notes, note]) if sessions[1:] else report, manifest


def _parts_at(path: Path) -> list[Path]:
    """Expand a folder that holds only a merged timeline into that timeline's files."""
    files = sorted(path.glob("*.xplane.pb")) if path.is_dir() else []
    are_merged = all((found := peek_file(file)) and found.merged_part for file in files)
    return files if files and are_merged else [path]


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_REPORT_START.match(file.read(256)))


def _analyse_files(paths: Sequence[Path]) -> Report:
    with _opened_files(paths) as (subjects, missing, notes):
        sources = []
        for subject, read in zip(subjects, read_sources(subjects) if subjects else [], strict=True):
            if isinstance(read, TraceError):
                raise SetupError(f"{subject.path}: {read}")
            sources.append(read)
    report = analyse(sources, shortened(distinct(missing)))
    return replace(report, notes=report.notes + notes)


@contextmanager
def traces_among(paths: Sequence[Path]) -> Iterator[list[AnalysisInput]]:
    """Yield the sources that `analyse_paths` finds in paths that name no session."""
    if not paths or (len(paths) == 1 and _is_report(paths[0])) or find_dumps(paths):
        yield []
        return
    with _opened_files(paths) as (subjects, _, _):
        yield subjects


@contextmanager
def _opened_files(
    paths: Sequence[Path],
) -> Iterator[tuple[list[AnalysisInput], list[str], list[str]]]:
    """Yield the sources, a sentence for each that is missing, and notes."""
    paths = [part for path in paths for part in _parts_at(path)]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="xbaton-")))
        inputs = find_inputs(paths, scratch / "none", (), lone=len(paths) == 1)
        # The analysis reads JSON itself.
        texts = {path for path, kind in inputs.formats.items() if kind is Format.JSON}
        inputs.formats = {path: kind for path, kind in inputs.formats.items() if path not in texts}
        import_inputs(inputs, (), scratch)
        files = {each.path.name for each in inputs.sources}
        found = [
            ([AnalysisInput(each.name, each.path, each.host, is_json=True)], [])
            if each.path in texts
            else _subjects(each, files, stack)
            for each in inputs.sources
        ]
        missing = [*inputs.messages.errors, *(text for _, lacking in found for text in lacking)]
        yield [subject for some, _ in found for subject in some], missing, inputs.notes


def _subjects(
    given: MergeInput, files: set[str], stack: ExitStack
) -> tuple[list[AnalysisInput], list[str]]:
    """Return an input's sources and, for a merged file, its errors and the sources that it lacks.

    `files` names all the inputs, so that a source in another given part is not reported as missing.
    """
    try:
        if isinstance(given.imported, TraceError):
            raise given.imported
        (plain,) = stack.enter_context(as_xspaces(given.imported or given.path)).values()
        with explaining_damage(plain), open_data(plain) as data:
            if not peek_environment(data).merged_part:
                return [AnalysisInput(given.name, plain, given.host)], []
            outline = read_outline(data)
    except TraceError as error:
        raise SetupError(f"{given.path}: {error}") from None
    lacking = (text for text in outline.header.warnings if is_about_absent_source(text, files))
    return list(_merged_subjects(plain, outline)), [*outline.header.errors, *lacking]


def _merged_subjects(path: Path, outline: Outline) -> Iterator[AnalysisInput]:
    planes = defaultdict(list)
    for plane in outline.planes:
        if match := re.fullmatch(r".*? \[(.*)\]", plane.name, re.DOTALL):
            planes[match[1]].append(plane)
    warnings = by_source(outline.header.warnings, planes)
    for name, own in planes.items():
        header = XSpace(warnings=warnings[name])
        part = Outline(header, tuple(own), outline.environment_plane)
        yield AnalysisInput(name, path, outline=part)
