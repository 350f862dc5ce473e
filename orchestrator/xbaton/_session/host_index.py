"""A session's hosts, indexed by phase, so that the cost of an event does not grow with them."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping

from xbaton._session.host import Host, Phase


class HostIndex(Mapping[str, Host]):
    """Hosts by address, in the order that the user gave them."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self._hosts = {host.address: host for host in hosts}
        self._places = {address: place for place, address in enumerate(self._hosts)}
        # A plain dict would scan past every removed entry to find its first.
        self._by_phase = {phase: OrderedDict[str, Host]() for phase in Phase}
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

    def view(self, phase: Phase) -> Iterable[Host]:
        """A live view of a phase's hosts, in order of entry. Move no host while iterating."""
        return self._by_phase[phase].values()

    def first(self, phase: Phase) -> Host | None:
        return next(iter(self.view(phase)), None)

    def of(self, *phases: Phase) -> list[Host]:
        hosts = (host for phase in phases for host in self.view(phase))
        return sorted(hosts, key=lambda host: self._places[host.address])

    def remove(self, host: Host) -> None:
        del self._hosts[host.address], self._by_phase[host.phase][host.address]

    def _moved(self, host: Host, left: Phase) -> None:
        self._by_phase[host.phase][host.address] = self._by_phase[left].pop(host.address)
        if host.phase is Phase.DONE:  # Without this cycle, an ended session is freed at once.
            host.on_move = None
