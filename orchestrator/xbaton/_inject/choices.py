"""How a pod is to be injected, by the flags or defaults and then by the pod's own annotations."""

from dataclasses import dataclass, replace
from typing import Self

from xbaton._inject.checks import enough_memory
from xbaton._inject.pod import Json, ManifestError
from xbaton._inject.rights import OutsideStacks
from xbaton._inject.sidecar import Sidecar
from xbaton_core.address import Address
from xbaton_core.units import parse_size_bytes

PREFIX = "xbaton/"
ANNOTATIONS = "container", "pythonpath", "port", "target", "quota", "memory", "outside-stacks"
"""Each is named after a flag. A pod cannot choose the image or the Secrets."""

_MAX_QUOTED = 100


@dataclass(frozen=True, slots=True)
class Choices:
    sidecar: Sidecar
    containers: tuple[str, ...] = ()
    pythonpath: str | None = None
    """The PYTHONPATH that the job gets from its image or its envFrom, if someone has told us."""
    is_port_fixed: bool = False
    """Whether someone chose the sidecar's port. If not, it gives way to the job's."""

    def with_annotations(self, annotations: Json) -> Self:
        """Raise ManifestError for an annotation that is unknown or has a bad value."""
        choices = self
        for key, value in annotations.items():
            if not key.startswith(PREFIX):
                continue
            try:
                choices = choices._with(key.removeprefix(PREFIX), value)
            except ValueError as error:
                raise ManifestError(f"the annotation {key}: {error}") from None
        return choices

    def with_sidecar(self, **changes: object) -> Self:
        return replace(self, sidecar=replace(self.sidecar, **changes))  # type: ignore[arg-type]

    def _with(self, name: str, text: object) -> Self:
        if name == "inject":
            raise ValueError("it must be a label")
        if name not in ANNOTATIONS:
            raise ValueError(f"it is unknown; the known ones end in {', '.join(ANNOTATIONS)}")
        if not isinstance(text, str):
            raise ValueError("it must be a string; put it in quotes")
        if name == "container":
            return replace(self, containers=_items(text))
        if name == "pythonpath":
            return replace(self, pythonpath=text.strip())
        if name == "port":
            return replace(self.with_sidecar(port=_port(text)), is_port_fixed=True)
        return self.with_sidecar(**_sidecar_field(name, text))


def _sidecar_field(name: str, text: str) -> Json:
    if name == "target":
        return {"targets": tuple(str(Address.parse(each)) for each in _items(text))}
    if name == "quota":
        if (quota_bytes := parse_size_bytes(text)) < 1:
            raise ValueError("it must be more than 0")
        return {"quota_bytes": quota_bytes}
    if name == "memory":
        return {"memory_bytes": enough_memory(parse_size_bytes(text))}
    if text not in list(OutsideStacks):
        raise ValueError(f"{text[:_MAX_QUOTED]!r} is neither {' nor '.join(OutsideStacks)}")
    return {"outside_stacks": OutsideStacks(text)}


def _items(text: str) -> tuple[str, ...]:
    if not (items := tuple(each.strip() for each in text.split(",") if each.strip())):
        raise ValueError("it is empty")
    return items


def _port(text: str) -> int:
    if not (text.strip().isdecimal() and 1024 <= (port := int(text)) < 1 << 16):
        raise ValueError(f"{text[:_MAX_QUOTED]!r} is no port from 1024 to 65535")
    return port
