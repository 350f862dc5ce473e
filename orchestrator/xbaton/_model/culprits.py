"""The hosts that a finding blames. A finding names sources, but people repair pods and nodes."""

from collections.abc import Collection

from pydantic import BaseModel

from xbaton._model.manifest import HostRecord, Manifest
from xbaton_core.text import first_few

_MAX_NAMED = 3


class Culprit(BaseModel, frozen=True):
    name: str
    """The host's."""
    pod: str | None = None
    namespace: str | None = None
    node: str | None = None

    def __str__(self) -> str:
        pod = self.pod and f"pod {'/'.join(filter(None, [self.namespace, self.pod]))}"
        return " on ".join(filter(None, [pod, self.node and f"node {self.node}"])) or self.name


def hosts_of(manifest: Manifest, sources: Collection[str]) -> list[HostRecord]:
    """The hosts of the sources with these names, in the order of the names."""
    by_source = {source.name: host for host in manifest.hosts for source in host.sources}
    found = (by_source[name] for name in sources if name in by_source)
    return list({host.address: host for host in found}.values())


def culprits_of(manifest: Manifest, sources: Collection[str]) -> list[Culprit]:
    hosts = hosts_of(manifest, sources)
    return [Culprit.model_validate(host, from_attributes=True) for host in hosts]


def name_culprits(culprits: Collection[Culprit]) -> str:
    """A sentence that names their pods and nodes, or nothing if none is known."""
    places = [str(each) for each in culprits if each.pod or each.node]
    return f"At fault: {first_few(places, _MAX_NAMED)}." if places else ""
