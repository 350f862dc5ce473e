"""What follows a capture, on the command line and in the daemon: upload, then tidy the folder.

The caller analyses the session between the two steps, while the traces are still on this disk.
"""

from xbaton._model.manifest import Manifest
from xbaton._storage.bucket import Bucket, StorageError
from xbaton._storage.folder import SessionFolder
from xbaton._storage.session_storage import SessionStorage


async def upload_session(manifest: Manifest, folder: SessionFolder, url: str) -> str | None:
    """Copy a session to a bucket and set its `location`, or return why that failed."""
    try:
        bucket = Bucket(url)
        await SessionStorage(folder).upload(manifest, bucket)
    except StorageError as error:
        return str(error)
    manifest.set_location(bucket.url)
    return None


def tidy_folder(manifest: Manifest, folder: SessionFolder) -> None:
    """Remove the local copy of an uploaded session, or else update its manifest. Raise OSError."""
    if manifest.location:
        folder.remove()
    elif folder.path.exists():
        folder.save(manifest)
