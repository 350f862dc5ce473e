"""What a listing shows of a session's hosts, so that it need not load them."""

from pydantic import BaseModel, Field

from xbaton._model.manifest import Manifest
from xbaton_core.status import Status

_MAX_INT64 = 2**63 - 1


class Totals(BaseModel, frozen=True):
    host_count: int = 0
    ok_host_count: int = 0
    trace_bytes: int = Field(0, description="The size of the sources' files.")
    recorded_ns: int = Field(0, description="From the first source's start to the last stop.")

    @classmethod
    def of(cls, manifest: Manifest) -> "Totals":
        """Add up a manifest's hosts. The results fit 64-bit columns, whatever agents reported."""
        trace_bytes = sum(source.size_bytes for source in manifest.stored_sources)
        recorded_ns = manifest.recorded_ns if manifest.recorded_sources else 0
        return cls(
            host_count=len(manifest.hosts),
            ok_host_count=sum(host.status is Status.OK for host in manifest.hosts),
            trace_bytes=max(0, min(trace_bytes, _MAX_INT64)),
            recorded_ns=max(0, min(recorded_ns, _MAX_INT64)),
        )
