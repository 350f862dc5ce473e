"""The few facts about a pod that a look-up needs, read from the API server's JSON."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

Json = dict[str, Any]

AGENT, TOKEN_VOLUME = "xbaton-agent", "xbaton-token"
"""The names that injection gives to the sidecar and to its token's volume."""

_LISTEN = re.compile(r"--listen[= ]\S*:([0-9]{1,5})(?!\S)")


@dataclass(frozen=True, slots=True)
class Controller:
    api_group: str
    kind: str
    name: str


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str | None
    labels: Mapping[str, str]
    """Its annotations too, since operators have moved their keys from one to the other."""
    variables: Mapping[str, str]
    """Those of its containers' variables whose values are in the manifest."""
    controller: Controller | None
    node: str | None
    ip: str | None
    phase: str
    reason: str | None
    """Why it is pending or has failed."""
    is_terminating: bool
    has_sidecar: bool
    agent_port: int | None
    token_secret: str | None

    @classmethod
    def read(cls, pod: Json) -> Self:
        metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
        containers = spec.get("containers", [])
        agent = _named(AGENT, [*spec.get("initContainers", []), *containers])
        variables = (variable for each in containers for variable in each.get("env", []))
        token_volume = _named(TOKEN_VOLUME, spec.get("volumes", []))
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata.get("uid"),
            labels={**metadata.get("annotations", {}), **metadata.get("labels", {})},
            variables={
                it["name"]: it.get("value", "") for it in variables if "valueFrom" not in it
            },
            controller=_controller(metadata),
            node=spec.get("nodeName"),
            ip=status.get("podIP"),
            phase=status.get("phase", "Pending"),
            reason=_reason(status),
            is_terminating="deletionTimestamp" in metadata,
            has_sidecar=bool(agent),
            agent_port=_port(agent),
            token_secret=token_volume.get("secret", {}).get("secretName"),
        )

    @property
    def has_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


def _named(name: str, entries: list[Json]) -> Json:
    return next((each for each in entries if each["name"] == name), {})


def _controller(metadata: Json) -> Controller | None:
    for owner in metadata.get("ownerReferences", []):
        if owner.get("controller"):
            return Controller(owner["apiVersion"].rpartition("/")[0], owner["kind"], owner["name"])
    return None


def _port(agent: Json) -> int | None:
    ports = _LISTEN.findall(" ".join([*agent.get("command", []), *agent.get("args", [])]))
    return int(ports[-1]) if ports and 0 < int(ports[-1]) < 1 << 16 else None


def _reason(status: Json) -> str | None:
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    causes = [
        status,
        *(each.get("state", {}).get("waiting", {}) for each in containers),
        *(each for each in status.get("conditions", []) if each.get("status") == "False"),
    ]
    return next((each["reason"] for each in causes if each.get("reason")), None)
