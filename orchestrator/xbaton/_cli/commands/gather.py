from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, fail, refusing, say
from xbaton._storage.layout import MANIFEST, RUNS, is_daemon_folder, manifests_at

if TYPE_CHECKING:
    from xbaton._engine.links.link import ConnectionSettings
    from xbaton._model.manifest import Manifest

_NO_START = "tells no start (its coordinator is still preparing, died, or could not write it)"


@click.command(short_help="Finish a session from what its agents still hold.")
@click.argument("path")
@flags.url("--out", help="Then store it in s3://... or gs://...")
@flags.gather_choices
@flags.as_json
@flags.connection
def gather(
    *,
    path: str,
    out: str | None,
    only: tuple[str, ...],
    merge: bool,
    merge_only: tuple[str, ...],
    as_json: bool,
    connection: "ConnectionSettings",
) -> None:
    """Finish a session from what its agents still hold, and merge it anew.

    Use it after --fetch or --no-merge, or if the coordinator was killed, the disk filled up or a
    host timed out.
    PATH is a session's folder or URL, or a log folder for its newest session.
    """
    from xbaton._cli.workflows.foreground import run_session
    from xbaton._model.destinations import destination_fault, scheme_of
    from xbaton._storage.session_storage import unmatched_error

    if out and (
        cause := destination_fault(out) if scheme_of(out) else "it must be an s3:// or gs:// URL"
    ):
        fail(f"--out: {cause}")
    bucket = path.rpartition(f"/{RUNS}/")[0] if scheme_of(path) else None
    with refusing(OSError):
        manifest, root = _from_bucket(path, bucket) if scheme_of(path) else _from_folder(Path(path))
        if manifest.start_ns is None:
            cause = "never started" if manifest.has_ended else _NO_START
            fail(f"session {manifest.id} {cause}, so there is nothing to gather")
        # Agents free what is fetched, so a downloaded copy would take it from the daemon's session.
        leaves_traces = any(source.left_on_agent for source in manifest.sources)
        if manifest.requested_by and (scheme_of(path) or is_daemon_folder(root) or leaves_traces):
            fail(f"a daemon keeps this session; use `xbaton sessions gather {manifest.id}`")
        if cause := unmatched_error(manifest, merge_only):
            fail(f"--merge-only: {cause}")
        if cause := unmatched_error(manifest, only):
            fail(f"--only: {cause}")
        manifest.reopen(merge=merge, merge_only=merge_only, only=only)
        places = (source.location for source in manifest.stored_sources)
        url = out or bucket or next(filter(None, places), None)
        raise SystemExit(run_session(manifest, root, connection, as_json=as_json, upload_to=url))


def _from_folder(path: Path) -> tuple["Manifest", Path]:
    from xbaton._storage.folder import SessionFolder, read_manifest

    if not (manifests := manifests_at(path)):
        fail(f"{path}: there is no session here; give the folder that holds its session.json")
    if manifests[1:]:
        say("note", f"{path} holds {len(manifests)} sessions; gathering the newest")
    manifest = read_manifest(manifests[-1])
    return manifest, SessionFolder.root_of(manifests[-1], manifest.id)


def _from_bucket(url: str, bucket: str | None) -> tuple["Manifest", Path]:
    import asyncio
    import tempfile

    from xbaton._library.planning import staging_folder
    from xbaton._model.destinations import destination_fault
    from xbaton._storage.bucket import Bucket, StorageError
    from xbaton._storage.folder import read_manifest

    if not bucket or (cause := destination_fault(url)):
        fail(f"{url}: {cause if bucket else f'give the session as .../{RUNS}/ID'}")
    run = url[len(bucket) :].strip("/").removesuffix(f"/{MANIFEST}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            asyncio.run(Bucket(bucket).download(f"{run}/{MANIFEST}", Path(folder, MANIFEST)))
        except StorageError as error:
            fail(error, Exit.FAILED)
        manifest = read_manifest(Path(folder, MANIFEST))
    files = [name for source in manifest.stored_sources for name in source.files]
    files += filter(None, [manifest.report_file])
    is_inside = all(name.startswith(f"{run}/") and "/../" not in name for name in files)
    if run != f"{RUNS}/{manifest.id}" or not is_inside:
        fail(f"{url}: its manifest describes another session's files")
    manifest.location = bucket  # The session may have been copied here from another bucket.
    return manifest, staging_folder()
