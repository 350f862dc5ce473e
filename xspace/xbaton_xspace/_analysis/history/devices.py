"""Findings about GPUs and links, from the counters of all hosts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite

from xbaton_core.text import distinct, format_ns, natural_key, printable
from xbaton_protos.counters_pb2 import HostHistory
from xbaton_xspace._analysis.report import Finding
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.counters import METRICS, CounterTable, Device
from xbaton_xspace._format.device_faults import Episode, find_episodes

# A job can run on for this long after a link has failed, on the work that it had queued.
_RUNS_ON_NS = 30 * 10**9


@dataclass(frozen=True)
class HostDevices:
    name: str
    history: HostHistory
    users: Mapping[str, Sequence[str]]
    """For each GPU's UUID, the names of the sources that use it."""
    sources: Sequence[str]
    """All sources on the host."""

    @cached_property
    def table(self) -> CounterTable:
        try:
            return CounterTable.from_history(self.history)
        except ValueError as error:
            raise TraceError(f"the history of {self.name} is damaged: {error}") from None


def slow_devices(hosts: Sequence[HostDevices]) -> list[Finding]:
    """Return one finding for each faulty or throttled GPU or link, the costliest first."""
    faults: dict[tuple[int, Device], list[Episode]] = defaultdict(list)
    for episode in find_episodes([(host.table, host.users) for host in hosts]):
        if episode.is_fault:
            faults[episode.host, episode.device].append(episode)
    findings = [_finding(hosts[number], episodes) for (number, _), episodes in faults.items()]
    return sorted(findings, key=lambda each: -each.cost_ms)


def dead_links(host: HostDevices, since_at_ns: int) -> list[str]:
    """Name the failures of links and GPUs that can explain a hang which began at an instant."""
    used = host.users or [device.id for device in host.table.devices if device.kind == "gpu"]
    phrases: dict[Device, str] = {}
    for each in find_episodes([(host.table, used)]):
        # A job that ran on while a port was down does without that port.
        is_outage = each.device.kind == "port" and each.rule.least_s
        matters_ns = each.start_ns if is_outage else each.end_ns
        is_sure = each.is_fault or each.device.kind != "driver"
        if each.rule.can_hang and is_sure and matters_ns >= since_at_ns - _RUNS_ON_NS:
            state = each.rule.past if each.ago_ns else each.rule.present
            phrases.setdefault(each.device, f"{_name(each.device)} {state}")
    return list(phrases.values())


def gpu_memory(host: HostDevices) -> Mapping[str, tuple[str, Sequence[tuple[int, int]]]]:
    """For each GPU's UUID, return its name and pairs of an instant and the bytes in use."""
    gpus = (device for device in host.table.devices if device.kind == "gpu")
    return {gpu.id: (gpu.name, host.table.memory_bytes(gpu)) for gpu in gpus}


def missing_counters(host: HostDevices) -> list[str]:
    """Return notes on what could not be read, since no rule can have found a fault there."""
    notes = [f"On {host.name}, {printable(warning)}." for warning in host.history.warnings]
    seen = {device.id for device in host.table.devices}
    if unseen := _sorted([name for id_ in host.users.keys() - seen for name in host.users[id_]]):
        notes.append(
            f"The agent on {host.name} cannot see the GPUs of {', '.join(unseen)}, so they were "
            "not checked. In a container, give the agent NVIDIA_VISIBLE_DEVICES=all."
        )
    return notes


def _finding(host: HostDevices, episodes: Sequence[Episode]) -> Finding:
    """Describe a device by the first rule that it still breaks, or else that it broke."""
    rule = next((each for each in episodes if each.goes_on), episodes[0]).rule
    episodes = [each for each in episodes if each.rule is rule]
    last, device = episodes[-1], episodes[-1].device
    sources = host.sources
    if device.kind != "port":
        used = [device.id] if device.kind == "gpu" else host.users
        sources = _sorted([name for uuid in used for name in host.users[uuid]])
    name = _name(device)
    text = f"{name[:1].upper()}{name[1:]} on {host.name} "
    length = format_ns(sum(each.end_ns - each.start_ns for each in episodes))
    if not last.goes_on:
        lasted = f" for {length}, until" if rule.least_s else ""
        text += f"{rule.past}{lasted} {format_ns(last.ago_ns)} ago"
    elif rule.least_s:
        began_earlier = episodes[0].start_ns == host.table.bounds_ns[0]
        text += f"{rule.present}, for {'at least ' if began_earlier else ''}{length} so far"
    else:
        text += rule.present
    if rule.compared and last.compared and all(map(isfinite, last.compared)):
        unit = METRICS[rule.compared].unit
        own, peers = (
            f"generation {value:.0f}" if unit == "value" else f"{value:,.0f} {unit}"
            for value in last.compared
        )
        text += f": {own}, against {peers} on its peers"
    cost_ms = round(sum(each.lost_ns for each in episodes) / 1e6, 1)
    return Finding("slow_device", list(sources), cost_ms, [], [], f"{text}.", rule.advice)


def _name(device: Device) -> str:
    return f"the {device.name}" if device.kind == "driver" else device.name


def _sorted(names: Sequence[str]) -> list[str]:
    return sorted(distinct(names), key=natural_key)
