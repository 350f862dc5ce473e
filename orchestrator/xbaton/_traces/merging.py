"""Merging a session's stored traces, with every host's errors and warnings."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from xbaton._model.manifest import Manifest
from xbaton._model.problem_records import Severity
from xbaton._storage.bucket import StorageError
from xbaton._storage.folder import NoRoomError, SessionFolder
from xbaton._storage.session_storage import SessionStorage
from xbaton_core.failpoints import failpoint
from xbaton_core.problems import Code, problem, relayed
from xbaton_core.status import SourceKind
from xbaton_core.tasks import in_thread
from xbaton_core.text import plural
from xbaton_xspace._errors import MergeError
from xbaton_xspace._merge.merge import MergeInput, MergeSettings, merge
from xbaton_xspace._merge.messages import LEFT_OUT, Messages, message_label


def session_inputs(manifest: Manifest, run: Path, only: Sequence[str] = ()) -> list[MergeInput]:
    inputs = []
    for host, source in manifest.stored_matching(only):
        path, is_job = run / Path(source.files[0]).name, source.kind is SourceKind.PROFILER
        inputs.append(MergeInput(path, source.name, host.name, is_job))
    return inputs


def session_messages(manifest: Manifest, inputs: list[MergeInput]) -> Messages:
    """Collect the errors and warnings for the merged file, also of hosts that it lacks."""
    messages = Messages(
        [f"coordinator: {text}" for text in manifest.errors],
        [f"coordinator: {text}" for text in manifest.warnings],
    )
    merged = {source.name for source in inputs}
    for host in manifest.hosts:
        messages.errors += (f"{host.name}: {text}" for text in host.errors)
        messages.warnings += (f"{host.name}: {text}" for text in host.warnings)
        if host.status is None:
            messages.errors.append(f"{host.name}: it was not gathered; run `xbaton gather`")
        messages.warnings += (
            f"{message_label(host.name, source.name)}: {LEFT_OUT}"
            for source in host.sources
            if source.file and source.name not in merged
        )
    if left := sum(source.left_on_agent for source in manifest.sources):
        messages.warnings.append(f"what agents still hold ({plural(left, 'source')}): {LEFT_OUT}")
    return messages


async def merge_session(manifest: Manifest, storage: SessionStorage) -> None:
    """Write the merged run if the policy asks for one, and note the result in `manifest`."""
    stored, folder = manifest.stored_sources, storage.folder
    kinds = {source.kind is SourceKind.PROFILER for source in stored}
    if len(kinds) == 2 and not any(source.devices for source in stored):
        manifest.report(Severity.NOTE, problem(Code.OVERVIEW_BLANK))
    if not (stored and manifest.policy.merge):
        return
    inputs = session_inputs(manifest, folder.path, manifest.policy.merge_only)
    if not inputs:
        manifest.add_error(problem(Code.NOT_MERGED, cause=problem(Code.NOTHING_TO_MERGE)))
        return
    names = {source.name for source in inputs}
    try:
        chosen = (each for each in stored if each.name in names)
        await storage.download_traces(chosen, with_kineto=False)
        await in_thread(_merge, manifest, inputs, folder)
    except (MergeError, NoRoomError, OSError, StorageError) as error:
        with suppress(OSError):
            await in_thread(folder.merged_path.parent.rmdir)
        manifest.add_error(problem(Code.NOT_MERGED, cause=str(error)))


def _merge(manifest: Manifest, inputs: list[MergeInput], folder: SessionFolder) -> None:
    failpoint("session.merge")
    messages = session_messages(manifest, inputs)
    size_bytes = sum(source.path.stat().st_size for source in inputs)
    with folder.room_for(size_bytes, folder.free_bytes()):
        folder.merged_path.parent.mkdir(exist_ok=True)
        merged = merge(inputs, folder.merged_path, messages, MergeSettings(skip_bad=True))
    manifest.merged = [folder.relative(path) for path in merged.parts]
    for source, cause in merged.skipped.items():
        manifest.add_error(problem(Code.MERGE_INCOMPLETE, source=source.label, cause=cause))
    known = set(messages.warnings)
    found = [text for text in merged.messages.warnings if text not in known]
    manifest.report(Severity.NOTE, *map(relayed, found + merged.split_notes))
