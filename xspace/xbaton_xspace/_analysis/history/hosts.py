"""Joining each host's counters with the processes that run there."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from xbaton_protos.counters_pb2 import HostHistory
from xbaton_xspace._analysis.history import devices
from xbaton_xspace._analysis.history.drifts import Series
from xbaton_xspace._analysis.history.jobs import Job, Process
from xbaton_xspace._analysis.report import Finding


class Hosts:
    def __init__(
        self, counters: Mapping[str | None, HostHistory], processes: Sequence[Process]
    ) -> None:
        residents: dict[str | None, list[Process]] = defaultdict(list)
        for each in processes:
            residents[each.host].append(each)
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
        return [note for each in self._hosts.values() for note in devices.missing_counters(each)]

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

    def gpu_memory(self, job: Job) -> dict[Process, dict[str, Series]]:
        names = {each.host for each in job.members}.intersection(self._hosts)
        by_host = {name: devices.gpu_memory(self._hosts[name]) for name in names}
        return {
            each: dict(gpus[uuid] for uuid in each.history.gpus if uuid in gpus)
            for each in job.members
            if (gpus := by_host.get(each.host))
        }
