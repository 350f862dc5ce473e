"""A session's hosts, kept by phase too, so that an event costs the same however many there are."""

from collections.abc import Iterable, Iterator, Mapping

from xbaton._session.host import Host, Phase


class HostIndex(Mapping[str, Host]):
    """By address, in the order that they were asked for."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self._hosts = {host.address: host for host in hosts}
        self._places = {address: place for place, address in enumerate(self._hosts)}
        self._by_phase: dict[Phase, dict[str, Host]] = {phase: {} for phase in Phase}
        for host in self._hosts.values():
            self._by_phase[host.phase][host.address], host.on_move = host, self._moved

    def __getitem__(self, address: str) -> Host:
        return self._hosts[address]

    def __iter__(self) -> Iterator[str]:
        return iter(self._hosts)

    def __len__(self) -> int:
        return len(self._hosts)

    def count(self, *phases: Phase) -> int:
        return sum(len(self._by_phase[phase]) for phase in phases)

    def glance(self, phase: Phase) -> Iterable[Host]:
        """In any order, and not for moving them."""
        return self._by_phase[phase].values()

    def of(self, *phases: Phase) -> list[Host]:
        hosts = (host for phase in phases for host in self.glance(phase))
        return sorted(hosts, key=lambda host: self._places[host.address])

    def remove(self, host: Host) -> None:
        del self._hosts[host.address], self._by_phase[host.phase][host.address]

    def _moved(self, host: Host, left: Phase) -> None:
        self._by_phase[host.phase][host.address] = self._by_phase[left].pop(host.address)
