"""Joining each host's counters with the processes that run there."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.history import devices
from xbaton_xspace._analysis.history.jobs import MAX_LISTED, Process
from xbaton_xspace._analysis.reduce.history.host import HostDigest
from xbaton_xspace._analysis.report import Finding


class Hosts:
    def __init__(
        self, counters: Mapping[str | None, HostDigest], processes: Sequence[Process]
    ) -> None:
        residents: dict[str | None, list[Process]] = defaultdict(list)
        for each in processes:
            residents[each.host].append(each)
        self._is_large = len(processes) > MAX_LISTED
        self._hosts: dict[str | None, devices.HostDevices] = {}
        for name, history in counters.items():
            present = [each for each in residents[name] if not each.ended_ns] or residents[name]
            users: dict[str, list[str]] = defaultdict(list)
            for each in present:
                for uuid in each.history.gpus:
                    users[uuid].append(each.name)
            names = [each.name for each in present]
            self._hosts[name] = devices.HostDevices(name or "its host", history, dict(users), names)

    def slow_devices(self) -> list[Finding]:
        return devices.slow_devices([each for each in self._hosts.values() if each.sources])

    def notes(self) -> list[str]:
        hosts = list(self._hosts.values())
        parts = [hosts] if self._is_large else [[each] for each in hosts]
        return [note for some in parts for note in devices.missing_counters(some)]

    def dead_links(
        self, processes: Sequence[Process], since_ns: int
    ) -> list[tuple[str, list[str]]]:
        names = dict.fromkeys(each.host for each in processes)
        hosts = (self._hosts[name] for name in names if name in self._hosts)
        return [
            (f"on {host.name}, {phrase}", list(host.sources))
            for host in hosts
            for phrase in devices.dead_links(host, since_ns)
        ]

    def gpu_memory(
        self, process: Process
    ) -> Iterable[tuple[str, NDArray[np.int64], NDArray[np.int64]]]:
        host = self._hosts.get(process.host)
        return devices.gpu_memory(host, process.history.gpus) if host else ()
