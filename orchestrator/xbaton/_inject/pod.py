"""Models that validate the parts of a pod's spec that `inject` reads."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class _Object(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        """Drop null fields, which Kubernetes treats as absent."""
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return given


class EnvVar(_Object):
    name: str
    value: str = ""
    value_from: Json | None = None


class VolumeMount(_Object):
    name: str
    mount_path: str


class ContainerPort(_Object):
    container_port: int


class Resources(_Object):
    requests: Json = {}
    limits: Json = {}


class Container(_Object):
    name: str
    image: str = ""
    command: list[str] = []
    env: list[EnvVar] = []
    ports: list[ContainerPort] = []
    resources: Resources = Resources()
    volume_mounts: list[VolumeMount] = []

    def variable(self, name: str) -> EnvVar | None:
        return next((each for each in reversed(self.env) if each.name == name), None)


class Volume(_Object):
    name: str
    empty_dir: Json = {}


class SecurityContext(_Object):
    run_as_user: int | None = None


class Pod(_Object):
    containers: list[Container] = Field(min_length=1)
    init_containers: list[Container] = []
    volumes: list[Volume] = []
    resources: Resources = Resources()
    security_context: SecurityContext = SecurityContext()
    host_network: bool = False
    termination_grace_period_seconds: int = 30


def upsert(parent: Json, key: str, entry: Json) -> None:
    """Add an entry to the list `parent[key]`, or replace the entry that has the same name."""
    entries = parent[key] = parent.get(key) or []
    places = [index for index, each in enumerate(entries) if each["name"] == entry["name"]]
    if places:
        entries[places[-1]] = entry
    else:
        entries.append(entry)
