"""A world with several daemons.

    def test_a_group_moves(replicas):
        a, b = replicas.join(), replicas.join()      # each takes a configuration of its own
        replicas.kill(a)
        replicas.run_until(lambda: b.groups == {"train"})

They share an SQLite file, in which PostgreSQL's advisory locks are functions. Transactions never
overlap here, so tests/system/daemon has the tests of what PostgreSQL itself decides.
"""

import asyncio
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from tests.sim.harness.world import FallibleDatabase, Process, World
from xbaton._daemon.db import postgres
from xbaton._daemon.db.database import Database
from xbaton._daemon.server import Daemon
from xbaton._daemon.share import LEAD
from xbaton_core.clock.offsets import Reading

OLDER_LEADER = int.from_bytes(b"xbat"), 0


class Connections:
    """Databases on one file. Worlds reuse them, since compiling their queries is slow."""

    def __init__(self, path):
        self.locks = defaultdict(dict)
        """For each lock's key, whether each of its holders has it exclusively."""
        self._path, self._opened = path, []

    def __getitem__(self, number):
        while len(self._opened) <= number:
            self._opened.append(self._open())
        return self._opened[number]

    async def hang_up(self, database):
        """Do what the loss of its connection does to a replica."""
        for holders in self.locks.values():
            holders.pop(database, None)
        await database.run(lambda db: db.info.clear())

    def close(self):
        for database in self._opened:
            database.close()

    def _open(self):
        database = Database(self._path)
        database.is_shared = True

        def lock(*key, exclusive, keep=True):
            others = [alone for who, alone in self.locks[key].items() if who is not database]
            if (is_free := not (others if exclusive else any(others))) and keep:
                self.locks[key][database] = exclusive
            return is_free

        def unlock(*key):
            self.locks[key].pop(database)

        functions = {
            "pg_advisory_lock": partial(lock, exclusive=True),
            "pg_try_advisory_lock_shared": partial(lock, exclusive=False),
            "pg_try_advisory_xact_lock": partial(lock, exclusive=True, keep=False),
            "pg_try_advisory_xact_lock_shared": partial(lock, exclusive=False, keep=False),
            "pg_advisory_unlock": unlock,
            "pg_advisory_unlock_shared": unlock,
        }

        def define(db):
            for name, function in functions.items():
                db.connection.driver_connection.create_function(name, 2, function)

        asyncio.run(database.run(define))
        return database


class _SharedDatabase(FallibleDatabase):
    def __init__(self, database, process, world):
        super().__init__(database, process)
        self.is_connected = asyncio.Event()
        """While it is clear, every transaction hangs."""
        self.is_connected.set()
        self._world = world

    async def run(self, work, *arguments, **keywords):
        await self.is_connected.wait()
        time = self._world.time
        if work is postgres.read_clock:
            offset_ns = time.wall_ns() - time.monotonic_ns
            return Reading(offset_ns, offset_ns, time.monotonic_ns)
        if work is postgres.other_replicas:  # None at first, or it would ask for a bucket.
            return len(self._world.live) - 1 if self._process.task else 0
        return await super().run(work, *arguments, **keywords)

    async def run_fenced(self, *arguments, **keywords):
        await self.is_connected.wait()
        return await super().run_fenced(*arguments, **keywords)

    async def run_as_owner(self, *arguments, **keywords):
        await self.is_connected.wait()
        return await super().run_as_owner(*arguments, **keywords)


@dataclass(eq=False)
class Replica:
    daemon: Daemon
    process: Process
    database: _SharedDatabase
    connection: Database
    config: dict
    config_path: object

    @property
    def groups(self):
        return set(filter(self.daemon.context.share.owns, self.config["groups"]))

    @property
    def leads(self):
        return self.daemon.context.share.owns(LEAD)

    def runs(self, session_id):
        return session_id in self.daemon.queue.runs

    def configure(self, **changes):
        self.config |= changes
        self.config_path.write_text(json.dumps(self.config))


class Replicas(World):
    """The methods of `World` that stand for the API go to the replica last given to `through`."""

    def __init__(self, folder, connections, log):
        super().__init__(folder, connections[0], log)
        self.live, self._joined, self._connections = [], [], connections
        connections.locks.clear()

    def close(self):
        for replica in list(self.live):
            self.kill(replica)
        super().close()

    def join(self, **changes):
        number, process = len(self._joined), Process()
        self.call(self._connections.hang_up(connection := self._connections[number]))
        database = _SharedDatabase(connection, process, self)
        config = self._config | {"data_dir": f"data-{number}"} | changes
        (self.folder / config["data_dir"]).mkdir()
        (path := self.folder / f"{number}.json").write_text(json.dumps(config))
        daemon = self._launch(path, database, process)
        replica = Replica(daemon, process, database, connection, config, path)
        self._joined.append(replica)
        self.live.append(replica)
        self.through(replica)
        return replica

    def through(self, replica):
        self.daemon, self.database = replica.daemon, replica.database
        return self

    def owner_of(self, group):
        (owner,) = [each for each in self.live if group in each.groups]
        return owner

    def kill(self, replica):
        replica.process.is_alive = False
        replica.database.is_connected.set()
        replica.process.task.cancel()
        self.call(asyncio.wait([replica.process.task]))
        if not replica.process.task.cancelled():
            replica.process.task.result()  # A daemon must not fail.
        self.call(self._connections.hang_up(replica.connection))
        self.live.remove(replica)
        if self.live and self.daemon is replica.daemon:
            self.through(self.live[0])

    def terminate(self, replica):
        """Send SIGTERM, and wait for the exit."""
        replica.daemon.exit_requested.set()
        self.run_until(replica.process.task.done)
        self.kill(replica)

    def cut_off(self, replica):
        """Have its transactions hang, until the database gives up on it. It does not notice."""
        replica.database.is_connected.clear()
        self.run_for(postgres.SILENCE_MS / 1000)
        self.call(self._connections.hang_up(replica.connection))

    def set_database_down(self, is_down):
        for replica in self.live:
            replica.database.is_down = is_down
            if is_down:
                self.call(self._connections.hang_up(replica.connection))

    def set_older_leader(self, is_there):
        holders = self._connections.locks[OLDER_LEADER]
        if is_there:
            assert not holders, "a newer replica keeps it from leading"
            holders["older"] = True
        else:
            del holders["older"]
