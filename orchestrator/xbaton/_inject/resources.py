"""The requests and limits of the added containers."""

import re
from decimal import Decimal

from xbaton._inject.pod import Container, Json, Pod

MIB = 1 << 20
MIN_MEMORY_BYTES = 256 * MIB

_QUANTITY = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)(?:([mkKMGTPE])(i?))?")
# Half a core: the kubelet would reserve a whole one, and the job could not use it.
_RESERVED_MILLICORES = 500
_SPOOL_MARGIN_MIB = 64


def sidecar_resources(pod: Pod, memory_bytes: int, quota_bytes: int, *, is_strict: bool) -> Json:
    """Choose resources that keep the pod's QoS class, which governs pinning and eviction.

    With `is_strict`, a resource that a LimitRange may govern is requested up to its limit, which
    meets any maxLimitRequestRatio.
    """
    containers = pod.own_containers
    limits: Json = {}
    requests: Json = {}
    if any(map(_asks_for_compute, containers)) and not has_pod_resources(pod):
        limits = {"cpu": f"{_RESERVED_MILLICORES}m", "memory": f"{memory_bytes // MIB}Mi"}
        if not all(map(_is_guaranteed, containers)):
            limits["cpu"], requests = "2", {"cpu": "50m", "memory": "128Mi"}
        if is_strict and (cores := proven_limit(pod, "cpu")):
            limits["cpu"] = requests["cpu"] = f"{min(_RESERVED_MILLICORES, int(cores * 1000))}m"
        if is_strict and proven_limit(pod, "memory"):
            requests["memory"] = limits["memory"]
    elif is_strict and has_pod_resources(pod):
        # A LimitRange's defaults could bring the containers above the pod's own resources.
        requests = {"cpu": "0", "memory": "0"}
        limits = {name: f"{limit:f}" for name in requests if (limit := proven_limit(pod, name))}
    # If any container limits its storage, the sum of those limits caps the whole pod.
    if any("ephemeral-storage" in each.resources.limits for each in containers):
        limits["ephemeral-storage"] = spool_limit(quota_bytes)
    return {key: part for key, part in (("requests", requests), ("limits", limits)) if part}


def proven_limit(pod: Pod, name: str) -> Decimal | None:
    """Return the largest limit that the namespace is known to allow, or None if it allows any.

    A LimitRange with a `max` gives every container a limit, before any webhook sees the pod.
    """
    limits = [parse_quantity(each.resources.limits.get(name)) for each in pod.own_containers]
    known = [each for each in limits if each is not None]
    return max(known) if limits and len(known) == len(limits) else None


def spool_limit(quota_bytes: int) -> str:
    """Return the quota plus a margin, since the kubelet also counts whole blocks and reports."""
    return f"{quota_bytes * 5 // 4 // MIB + _SPOOL_MARGIN_MIB}Mi"


def largest_quota_bytes(limit_bytes: int) -> int:
    """Return the largest quota whose `spool_limit` is within a limit. It may be negative."""
    return (limit_bytes // MIB - _SPOOL_MARGIN_MIB) * MIB * 4 // 5


def has_pod_resources(pod: Pod) -> bool:
    return bool(pod.resources.requests or pod.resources.limits)


def _asks_for_compute(container: Container) -> bool:
    return bool({"cpu", "memory"} & {*container.resources.requests, *container.resources.limits})


def _is_guaranteed(container: Container) -> bool:
    limits = container.resources.limits
    requests = limits | container.resources.requests
    return all(
        name in limits and parse_quantity(requests[name]) == parse_quantity(limits[name])
        for name in ("cpu", "memory")
    )


def parse_quantity(quantity: object) -> Decimal | None:
    """Return a value for which `1024Mi` equals `1Gi`, or None for what is no quantity."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        return None
    number, prefix, binary = match.groups()
    power = "m_kMGTPE".index((prefix or "_").replace("K", "k")) - 1
    return Decimal(number) * Decimal(1024 if binary else 1000) ** power
