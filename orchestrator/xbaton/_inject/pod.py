"""Models that validate the parts of a pod that injection reads."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from xbaton._discovery import pod as listed_pod

Json = dict[str, Any]

AGENT, COPIER = listed_pod.AGENT, "xbaton-hook"
"""The names of the two containers that are added."""

# A service mesh may put its proxy first.
_PROXIES = "istio-proxy", "linkerd-proxy"


class ManifestError(Exception):
    """A manifest or a pod cannot be injected. The message says where, and what to do."""


class _Object(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        """Drop null fields, which Kubernetes treats as absent."""
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return given

    @classmethod
    def read(cls, given: object) -> Self:
        """Validate, or raise ManifestError."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            is_mapping = fault["type"] in ("model_type", "dict_type")
            cause = "it must be a mapping" if is_mapping else fault["msg"].lower()
            place = ".".join(map(str, fault["loc"])) or cls.__name__.lower()
            raise ManifestError(f"{place}: {cause}") from None


class Metadata(_Object):
    labels: Json = {}
    annotations: Json = {}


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
    claims: list[Json] = []

    @property
    def devices(self) -> list[str]:
        """The resources with a domain, like nvidia.com/gpu, of which some are asked for."""
        wanted = self.requests | self.limits
        return [name for name, count in wanted.items() if "/" in name and str(count) != "0"]


class SecurityContext(_Object):
    run_as_user: int | None = None
    run_as_group: int | None = None
    seccomp_profile: Json = Field(default={}, exclude=True)


class Container(_Object):
    name: str
    image: str = ""
    command: list[str] = []
    args: list[object] = []
    env: list[EnvVar] = []
    env_from: list[Json] = []
    ports: list[ContainerPort] = []
    resources: Resources = Resources()
    restart_policy: str = ""
    security_context: SecurityContext = SecurityContext()
    volume_mounts: list[VolumeMount] = []

    @property
    def words(self) -> list[str]:
        return [*self.command, *map(str, self.args)]

    @property
    def has_accelerator(self) -> bool:
        return bool(self.resources.devices or self.resources.claims)

    def variable(self, name: str) -> EnvVar | None:
        return next((each for each in reversed(self.env) if each.name == name), None)


class Volume(_Object):
    name: str
    empty_dir: Json = {}


class Pod(_Object):
    """A pod's spec."""

    containers: list[Container] = Field(min_length=1)
    init_containers: list[Container] = []
    volumes: list[Volume] = []
    resources: Resources = Resources()
    security_context: SecurityContext = SecurityContext()
    os: Json = {}
    node_selector: Json = {}
    host_network: bool = False
    host_pid: bool = Field(default=False, alias="hostPID")
    termination_grace_period_seconds: int = 30

    @property
    def own_containers(self) -> list[Container]:
        """All containers but those that an earlier injection added."""
        every = *self.init_containers, *self.containers
        return [each for each in every if each.name not in (AGENT, COPIER)]

    @property
    def job_containers(self) -> list[Container]:
        """The containers that could run the job."""
        return [each for each in self.containers if each.name not in _PROXIES] or self.containers

    @property
    def first(self) -> Container:
        """The container that came first in the template. Operators edit only that one."""
        return self.job_containers[0]

    @property
    def agent(self) -> Container | None:
        return next((each for each in self.init_containers if each.name == AGENT), None)

    @property
    def is_for_windows(self) -> bool:
        return "windows" in (self.os.get("name"), self.node_selector.get("kubernetes.io/os"))


def upsert(parent: Json, key: str, entry: Json) -> None:
    """Add an entry to the list `parent[key]`, or replace the entry that has the same name."""
    entries = parent[key] = parent.get(key) or []
    places = [index for index, each in enumerate(entries) if each["name"] == entry["name"]]
    if places:
        entries[places[-1]] = entry
    else:
        entries.append(entry)
