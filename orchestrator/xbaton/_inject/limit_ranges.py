"""Fitting the added containers to a namespace's LimitRanges, which would else reject the pod.

A container's `max` shows in the pod itself, as `resources.proven_limit` explains. A `min`, and a
`max` for the whole pod, do not.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Self

from xbaton._inject.pod import AGENT, COPIER, Json, ManifestError, Pod
from xbaton._inject.resources import parse_quantity


@dataclass(frozen=True, slots=True)
class NamespaceLimits:
    container_min: list[tuple[str, str]] = field(default_factory=list)
    pod_max: list[tuple[str, str]] = field(default_factory=list)
    """Both hold a resource's name and a quantity, from any of the LimitRanges."""

    @classmethod
    def read(cls, limit_ranges: Iterable[Json]) -> Self:
        rules = [rule for each in limit_ranges for rule in each["spec"].get("limits") or []]

        def bounds(kind: str, side: str) -> list[tuple[str, str]]:
            return [pair for it in rules if it["type"] == kind for pair in it.get(side, {}).items()]

        return cls(bounds("Container", "min"), bounds("Pod", "max"))

    def fit(self, spec: Json) -> None:
        """Edit the spec of a pod that has the sidecar, or raise ManifestError."""
        added = (each for each in spec["initContainers"] if each["name"] in (AGENT, COPIER))
        for amounts in (part for each in added for part in each.get("resources", {}).values()):
            for name, least in self.container_min:
                if name in amounts and _amount(amounts[name]) < _amount(least):
                    amounts[name] = least
        pod = Pod.read(spec)
        running = [*pod.containers, *(each for each in pod.init_containers if each.restart_policy)]
        for name, most in self.pod_max:
            total = sum(_amount(each.resources.limits.get(name)) for each in running)
            if total > _amount(most) and name not in pod.resources.limits:
                raise ManifestError(
                    f"with the sidecar it would pass a LimitRange's {most} of {name} for a pod; "
                    "lower its own limit, or the sidecar's with --memory or --quota"
                )


def _amount(quantity: object) -> Decimal:
    return parse_quantity(quantity) or Decimal(0)
