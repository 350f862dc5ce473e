"""The terms in which the rules about devices are written.

A condition gives, for each interval of a device's counters, the share of it in which the condition
held. It is 0 where a value is unknown. Conditions are data, since an agent evaluates them for its
own devices without NumPy, and a diagnosis for thousands of devices with it.
"""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Working:
    """A GPU is busy, or a port is in use."""


@dataclass(frozen=True, slots=True)
class Share:
    """A value as a share of `whole`, if it is at least `least`."""

    key: str
    least: float = 0
    whole: float = 100


@dataclass(frozen=True, slots=True)
class AtLeast:
    key: str
    limit: float


@dataclass(frozen=True, slots=True)
class Below:
    key: str
    limit: float


@dataclass(frozen=True, slots=True)
class Under:
    """A value is under a share of the peers' median, or of the device's own `other_key`."""

    key: str
    share: float
    other_key: str | None = None


class AllOf:
    def __init__(self, *parts: "Condition") -> None:
        self.parts = parts


class AnyOf:
    def __init__(self, *parts: "Condition") -> None:
        self.parts = parts


Comparison = Share | AtLeast | Below | Under
Condition = Working | Comparison | AllOf | AnyOf


def comparisons_in(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, AllOf | AnyOf):
        for part in condition.parts:
            yield from comparisons_in(part)
    elif not isinstance(condition, Working):
        yield condition


def keys_read_by(condition: Condition) -> frozenset[str]:
    comparisons = list(comparisons_in(condition))
    others = (each.other_key for each in comparisons if isinstance(each, Under))
    return frozenset([*(each.key for each in comparisons), *filter(None, others)])
