"""A job whose ranks a test can change, and reading what its group's page is told."""

from tests.sim.harness.agents import Host
from xbaton._daemon.live.heat_map import COLUMNS
from xbaton_core.history.recent_steps import pack_cells

S = 10**9
WAITING = {"state": "overdue", "is_waiting": True, "detail": "train, train.py:80"}
BLOCKED = {"state": "overdue", "detail": "open_shard, data.py:41"}


class Job:
    """Gives each of some hosts processes whose fields, in `ranks`, a test can change."""

    def __init__(self, world, hosts=2, ranks_per_host=2):
        names = [f"w{number}" for number in range(hosts)]
        world.hosts |= {name: Host(name) for name in names}
        world.configure(groups={"train": world.group(*names)})
        usual = {"state": "running", "step": 500, "step_ns": S, "memory_bytes": 10**9}
        self.ranks = [usual.copy() for _ in range(hosts * ranks_per_host)]
        self.loader_us, self.more_incidents, self.too_old = {}, {}, set()
        self.grids = []
        """Those that agents were asked for."""
        for number, name in enumerate(names):
            first = number * ranks_per_host
            self._take_over(world.hosts[name], range(first, first + ranks_per_host))

    def _take_over(self, host, ranks):
        plain_status, answered = host.status, set()

        def status(now_ns):
            report, asking = plain_status(now_ns), host.followers.keys() - answered
            answered.update(asking)
            requests = (host.followers[each] for each in asking)
            grids = [each.step_grid for each in requests if each.HasField("step_grid")]
            self.grids += grids
            del report.processes[:]
            report.incidents.extend(self.more_incidents.get(host.name, ()))
            for rank in ranks:
                process = report.processes.add(suffix=f"rank{rank}", rank=rank, **self.ranks[rank])
                if grids and host.name not in self.too_old:
                    cells_us = 10**6, self.loader_us.get(rank, 0), 0, 0
                    process.recent_steps = pack_cells([[each] * COLUMNS for each in cells_us])
            return report

        host.status = status

    def change(self, *ranks, **fields):
        for rank in ranks or range(len(self.ranks)):
            self.ranks[rank] |= fields


def live(world, after_s=1.1, group="train"):
    world.run_for(after_s)
    return world.call(world.daemon.views.live(group))


def heat(world, group="train"):
    return world.call(world.daemon.views.heat_map(group))


def fresh_heat(world):
    world.run_for(2)
    heat(world)
    return world.run_until(lambda: (found := heat(world)).read_ns and found)
