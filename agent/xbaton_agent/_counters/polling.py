"""Reading from a driver whose calls may never return.

asyncio's own threads will not do: each blocked call would take another of them from the rest of the
agent, and Python waits for them all before it exits. A poller has at most one thread, a daemon.
"""

import asyncio
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Thread
from typing import Protocol

from xbaton_xspace._format.counters import Device

# How often to read what is costly to read and rarely changes, such as counts of errors.
THOROUGH_NS = 10 * 10**9
# A link that has been out of use for this long is no longer missed.
MISSED_NS = 3600 * 10**9
_LOOK_AGAIN_NS = 60 * 10**9


@dataclass(slots=True)
class DeviceReading:
    gauges: dict[str, float] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)
    """Running totals. A metric is the rise of its total if it is a count, and else the rate."""
    pids: frozenset[int] = frozenset()


@dataclass(slots=True)
class Reading:
    at_ns: int
    devices: dict[Device, DeviceReading] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Driver(Protocol):
    name: str

    def is_installed(self) -> bool:
        """This must not block."""

    def read(self, now_ns: int) -> Reading:
        """Read all devices, given the monotonic time."""


class Poller:
    def __init__(self, driver: Driver) -> None:
        self.name = driver.name
        self.latest: Reading | None = None
        self._driver = driver
        self._pending: Future[None] | None = None
        self._asked_ns = 0

    @property
    def silent_ns(self) -> int:
        """How long the reading under way has taken so far."""
        is_reading = self._pending and not self._pending.done()
        return time.monotonic_ns() - self._asked_ns if is_reading else 0

    def start(self) -> None:
        """Start a reading, unless one is under way or a recent one found no device."""
        now_ns = time.monotonic_ns()
        if self._pending and not self._pending.done():
            return
        if self.latest and not self.latest.devices and now_ns < self._asked_ns + _LOOK_AGAIN_NS:
            return
        self._asked_ns = now_ns
        if not (self._pending or self._driver.is_installed()):
            self.latest = Reading(now_ns)
            return
        self._pending = Future()
        self._pending.set_running_or_notify_cancel()  # So that no waiter can cancel it.
        try:
            Thread(target=self._run, args=[self._pending], name=self.name, daemon=True).start()
        except RuntimeError as error:  # The process may start no more threads.
            self.latest, self._pending = self._failure(error), None

    async def wait(self, patience_s: float) -> None:
        """Wait until the reading under way ends, or is `patience_s` old."""
        if self._pending and 0 < (taken_s := self.silent_ns / 1e9) < patience_s:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience_s - taken_s):
                    await asyncio.wrap_future(self._pending)

    def _run(self, done: Future[None]) -> None:
        try:
            self.latest = self._driver.read(self._asked_ns)
        except Exception as error:  # noqa: BLE001  Nothing else needs these counters.
            self.latest = self._failure(error)
        done.set_result(None)

    def _failure(self, error: Exception) -> Reading:
        warning = f"the agent cannot read counters from {self.name} ({error})"
        return Reading(self._asked_ns, warnings=[warning])
