"""Findings about GPUs and links, from the counters of all hosts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite

import numpy as np
from numpy.typing import NDArray

from xbaton_core.text import distinct, format_ns, natural_key, printable
from xbaton_xspace._analysis.history.jobs import agree, short_list
from xbaton_xspace._analysis.history.peers import find_faults
from xbaton_xspace._analysis.reduce.history.host import HostDigest
from xbaton_xspace._analysis.report import Finding
from xbaton_xspace._format.counters import METRICS, Device
from xbaton_xspace._format.device_faults import Episode, is_judged

# A job can run on for this long after a link has failed, on the work that it had queued.
_RUNS_ON_NS = 30 * 10**9


@dataclass(frozen=True, slots=True)
class HostDevices:
    name: str
    history: HostDigest
    users: Mapping[str, Sequence[str]]
    """For each GPU's UUID, the names of the sources that use it."""
    sources: Sequence[str]
    """All sources on the host."""


def slow_devices(hosts: Sequence[HostDevices]) -> list[Finding]:
    """Return one finding for each faulty or throttled GPU or link, the costliest first."""
    faults: dict[tuple[int, Device], list[Episode]] = defaultdict(list)
    for number, episode in find_faults([(host.history, host.users) for host in hosts]):
        faults[number, episode.device].append(episode)
    findings = [_finding(hosts[number], episodes) for (number, _), episodes in faults.items()]
    return sorted(findings, key=lambda each: -each.cost_ms)


def dead_links(host: HostDevices, since_at_ns: int) -> list[str]:
    """Name the failures of links and GPUs that can explain a hang which began at an instant."""
    used = host.users or [device.id for device in _devices(host) if device.kind == "gpu"]
    phrases: dict[Device, str] = {}
    for each in host.history.outages:
        if is_judged(each.device, used) and each.until_ns >= since_at_ns - _RUNS_ON_NS:
            phrases.setdefault(each.device, f"{_name(each.device)} {each.state}")
    return list(phrases.values())


def gpu_memory(
    host: HostDevices, uuids: Iterable[str]
) -> Iterator[tuple[str, NDArray[np.int64], NDArray[np.int64]]]:
    """Of these GPUs, yield those whose memory varies: a name, instants, and the bytes in use."""
    for gpu in filter(None, map(host.history.memory.get, uuids)):
        ends_ns = host.history.bounds_ns()[1:]
        gb = np.broadcast_to(gpu.gb.matrix()[0], len(ends_ns)).astype(float)
        is_known = np.isfinite(gb)
        yield gpu.name, ends_ns[is_known], np.rint(gb[is_known] * 1e9).astype(np.int64)


def missing_counters(hosts: Sequence[HostDevices]) -> list[str]:
    """Return notes on what could not be read, since no rule can have found a fault there.

    Hosts that lack the same share a note.
    """
    warned: dict[str, list[str]] = defaultdict(list)
    unseen: dict[str, list[str]] = {}
    for host in hosts:
        for warning in host.history.warnings:
            warned[warning].append(host.name)
        uuids = host.users.keys() - {device.id for device in _devices(host)}
        if users := _sorted([name for uuid in uuids for name in host.users[uuid]]):
            unseen[host.name] = users
    notes = [f"On {short_list(names)}, {printable(text)}." for text, names in warned.items()]
    if users := [name for some in unseen.values() for name in some]:
        whose = short_list(users) if len(unseen) > 1 else ", ".join(users)
        notes.append(
            f"The {agree(list(unseen), 'agent', 'agents')} on {short_list(list(unseen))} cannot "
            f"see the GPUs of {whose}, so they were not checked. In a container, give the agent "
            "NVIDIA_VISIBLE_DEVICES=all."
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
        began_earlier = episodes[0].start_ns == host.history.bounds_ns()[0]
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


def _devices(host: HostDevices) -> Iterator[Device]:
    return (device for block in host.history.blocks for device in block.devices)


def _name(device: Device) -> str:
    return f"the {device.name}" if device.kind == "driver" else device.name


def _sorted(names: Sequence[str]) -> list[str]:
    return sorted(distinct(names), key=natural_key)
