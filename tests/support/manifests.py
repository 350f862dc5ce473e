"""Making manifests of any size, and comparing ones from different versions."""

from xbaton._model.manifest import Cost, HostKind, HostRecord, Manifest, SourceRecord, State
from xbaton_core.status import Status

START_NS = 1_800_000_000 * 10**9
TRACE_BYTES = 5_000_000


def manifest_of(session_id, hosts=3, ranks_per_host=2, state=State.COMPLETE):
    """The first host is unreachable. Each other host has a one-second trace of each rank."""

    def source(rank):
        return SourceRecord(
            name=f"rank{rank}",
            rank=rank,
            status=Status.OK,
            file=f"plugins/profile/{session_id}/rank{rank}.xplane.pb",
            size_bytes=TRACE_BYTES,
            start_ns=START_NS,
            stop_ns=START_NS + 10**9,
            framework="pytorch",
            cost=Cost(stall_ns=10**7, peak_bytes=10**8, kept_bytes=10**6),
        )

    def host(n):
        names = {"address": f"worker-{n}.job.example:8471", "name": f"worker-{n}"}
        if n == 0:
            return HostRecord(**names, status=Status.UNREACHABLE, errors=["cannot connect"])
        ranks = range(n * ranks_per_host, (n + 1) * ranks_per_host)
        sources = list(map(source, ranks))
        return HostRecord(**names, status=Status.OK, kind=HostKind.AGENT, sources=sources)

    records = list(map(host, range(hosts)))
    options = {"service_addresses": [each.address for each in records]}
    return Manifest(id=session_id, state=state, options=options, hosts=records)


def known_fields(shown, stored):
    """Return `shown` without the fields that were added since `stored` was written."""
    if isinstance(stored, dict):
        return {key: known_fields(shown[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [known_fields(*pair) for pair in zip(shown, stored, strict=True)]
    return shown
