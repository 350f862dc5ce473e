"""Detecting sources that have no device events although other sources do."""

from collections.abc import Mapping
from typing import TypeVar

K = TypeVar("K")

NO_DEVICE_EVENTS_UNLIKE_PEERS = (
    "has no device events, though other sources do; "
    "check that its devices were busy and that its device tracer (CUPTI, ROCm or TPU) loads"
)


def lacking_device_events(active_devices: Mapping[K, int]) -> list[K]:
    if not any(active_devices.values()):
        return []
    return [source for source, devices in active_devices.items() if not devices]
