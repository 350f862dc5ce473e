"""Where each trace of a session is, or why the session does not have it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from xbaton._model.manifest import HostRecord, Manifest, SourceRecord

NO_EVENTS_IN_DIAGNOSIS = (
    "A diagnosis records step times and stacks, but no events. Take a capture to see those."
)
_EXPIRED = "Retention has removed the session's traces. Pin a session to keep them."


@dataclass(frozen=True, slots=True)
class StoredTrace:
    source: str
    path: Path
    """Where it is in the session's folder, unless it is only in the bucket."""
    bucket_url: str | None
    key: str
    """Its name in the bucket."""
    size_bytes: int


def stored_trace(manifest: Manifest, source: SourceRecord, run: Path) -> StoredTrace:
    assert source.file
    path, url = run / Path(source.file).name, manifest.location or source.location
    return StoredTrace(source.name, path, url, source.file, source.size_bytes)


def locate(
    manifest: Manifest, run: Path, names: Iterable[str], gather: str
) -> dict[str, StoredTrace | str]:
    """Return each source's trace, or sentences that say why there is none and what to do.

    Names that the session does not know are left out. `gather` is the command that gathers it.
    """
    known = {source.name: (host, source) for host in manifest.hosts for source in host.sources}
    return {name: _locate(manifest, *known[name], run, gather) for name in names if name in known}


def _locate(
    manifest: Manifest, host: HostRecord, source: SourceRecord, run: Path, gather: str
) -> StoredTrace | str:
    if manifest.expired:
        return _EXPIRED
    if source.file:
        return stored_trace(manifest, source, run)
    if source.left_on_agent:
        return (
            f"Its trace was left on its agent, which keeps it for about an hour. "
            f"`{gather} --only {source.name}` fetches it."
        )
    cause = next(iter(source.errors + host.errors), source.status or host.status or "not gathered")
    advice = f" `{gather}` fetches what its agent still holds." if host.holds_more else ""
    return f"It gave no trace: {cause.rstrip('.')}.{advice}"
