"""A daemon, its hosts and its webhook, driven by a test that reads like a story.

    def test_a_session_survives_a_crash(world):
        world.start(retention={"max_count": 5})      # any configuration; `train` is w0 and w1
        world.crash_at("session.merge")
        session_id = world.submit("2s")
        world.run_until(lambda: not world.is_up)
        world.start()
        assert world.wait(session_id).state == "complete"

Time passes only inside the world's methods, so the test sees a frozen state between them. The
database and the files are real. The network, the analyst's process and the webhook are in memory.
"""

import asyncio
import gzip
import json
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tests.sim.harness import failpoints
from tests.sim.harness.agents import AgentLink, Host, Incident, ServerLink
from tests.sim.harness.platform import Platform
from tests.sim.harness.virtual_time import S, VirtualLoop, VirtualTime
from xbaton._daemon.config.settings import load_settings
from xbaton._daemon.context import Context
from xbaton._daemon.db import store, tables
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.server import Daemon
from xbaton._engine.links.link import LinkFactory
from xbaton._model.analysis import Analysis
from xbaton._model.manifest import HostKind, Summary
from xbaton._storage.layout import RUNS

# In virtual seconds. It only ends a wait that has failed.
_PATIENCE_S = 900
_POLL_S = 0.1


@dataclass
class Analyst:
    """Stands in for the process that analyses a session."""

    takes_s: float = 0.1
    error: Exception | None = None
    summary: Summary = field(default_factory=lambda: Summary(verdict="healthy", headline="Fine."))
    findings: list[dict] = field(default_factory=list)
    rest_of_report: dict = field(default_factory=dict)
    """Both are for the reports of diagnoses."""
    suspects: tuple[str, ...] = ()
    running: list[str] = field(default_factory=list)
    """The ids of the sessions that are being analysed."""

    async def run(self, manifest, run):
        self.running.append(manifest.id)
        try:
            await asyncio.sleep(self.takes_s)
        finally:
            self.running.remove(manifest.id)
        if self.error:
            raise self.error
        if manifest.policy.since_ms and self.findings:
            worst = self.findings[0]
            gist = {"verdict": "unknown", "headline": worst["text"]}
            report = gzip.compress(
                json.dumps({**gist, **self.rest_of_report, "findings": self.findings}).encode()
            )
            findings = [{"gain_ms": None, **each} for each in self.findings]
            return Analysis(Summary(**gist, kind=worst["kind"], findings=findings), report)
        report = gzip.compress(self.summary.model_dump_json().encode())
        return Analysis(self.summary, report, suspects=self.suspects)


@dataclass
class Webhook:
    answers: list[int | Exception] = field(default_factory=list)
    """For the next posts. After these, the answer is 200."""
    posts: list[tuple[float, dict]] = field(default_factory=list)
    """When each came, in seconds, and its body."""

    @property
    def session_ids(self):
        return [body["session"]["id"] for _, body in self.posts]

    async def post(self, process, url, body, token):
        if not process.is_alive:
            raise asyncio.CancelledError
        self.posts.append((asyncio.get_running_loop().time(), body))
        if isinstance(answer := self.answers.pop(0) if self.answers else 200, Exception):
            raise answer
        return answer


class Process:
    """One life of the daemon. Once it is not alive, nothing that it does has any effect."""

    is_alive = True
    task = None


class FallibleDatabase:
    """One process's use of the database, which a test can take down."""

    def __init__(self, database, process):
        self.is_down = False
        self._database, self._process = database, process

    def __getattr__(self, name):
        return getattr(self._database, name)

    def run(self, *arguments, **keywords):
        return self._reachable().run(*arguments, **keywords)

    def run_fenced(self, *arguments, **keywords):
        return self._reachable().run_fenced(*arguments, **keywords)

    def run_as_owner(self, *arguments, **keywords):
        return self._reachable().run_as_owner(*arguments, **keywords)

    def _reachable(self):
        if not self._process.is_alive:
            raise asyncio.CancelledError
        if self.is_down:
            raise DatabaseError("the database failed (it is down)")
        return self._database


class World:
    def __init__(self, folder, database, log):
        self.time = VirtualTime()
        self.hosts = {name: Host(name) for name in ("w0", "w1", "w2", "w3", "w4")}
        self.hosts["bare"] = Host("bare", HostKind.SERVER)
        self.analyst, self.webhook, self.platform = Analyst(), Webhook(), Platform(self.hosts)
        self.folder, self.data = folder, folder / "data"
        self.daemon = self.database = None
        self._config = {
            "groups": {"train": self.group("w0", "w1")},
            "allowed_addresses": ["*"],
            "webhook": {"url": "http://webhook.invalid/"},
        }
        self._config_path, self._wreck = folder / "xbaton.json", folder / "wreck"
        self._loop, self._log, self._process = VirtualLoop(self.time), log, None
        self.data.mkdir()
        self._database = database
        self.call(database.run(_delete_all_rows))

    def close(self):
        failpoints.actions.clear()
        if self._process:
            self._process.is_alive = False
            self._clean_up()
        self._loop.close()

    def group(self, *names):
        return {"service_addresses": [self.hosts[name].address for name in names]}

    # The daemon's life

    @property
    def is_up(self):
        return bool(self._process and self._process.is_alive)

    def configure(self, **changes):
        """Replace top-level keys of the configuration file. A running daemon reloads it soon."""
        self._config |= changes
        self._config_path.write_text(json.dumps(self._config))

    def start(self, **changes):
        assert not self._process, "the last daemon has not ended"
        self.configure(**changes)
        process = self._process = Process()
        self.database = FallibleDatabase(self._database, process)
        self.daemon = self._launch(self._config_path, self.database, process)

    def _launch(self, config_path, database, process):
        def link(address, shared):
            host = self.hosts[address.host]
            kind = AgentLink if host.kind is HostKind.AGENT else ServerLink
            return kind(host, shared, self.time, process)

        async def connect(address, shared):
            return link(address, shared)

        settings, links = load_settings(config_path), LinkFactory(connect, link)
        post = partial(self.webhook.post, process)
        clock = self.time.clock()
        platform = self.platform.look_up, self.platform.post_events
        context = Context(settings, database, clock, links, self.analyst.run, post, *platform)
        daemon = Daemon(config_path, context)
        self.call(daemon.start())
        process.task = self._loop.create_task(daemon.run())
        return daemon

    def request_exit(self):
        """As SIGTERM does."""
        self.daemon.exit_requested.set()

    def shut_down(self):
        self.request_exit()
        self.run_until(lambda: not self.is_up)

    def crash(self):
        """As SIGKILL does."""
        self._die()
        self._clean_up()

    def crash_at(self, name):
        """Crash when the daemon next reaches this failpoint."""
        self.at(name, self._die)

    def at(self, name, action, times=1):
        """Call `action`, which may raise, the next `times` that a failpoint is reached."""
        failpoints.add(name, action, times)

    def _die(self):
        """A coroutine cannot be ended without its clean-up, so keep the files as they are now."""
        self._process.is_alive = False
        shutil.copytree(self.data, self._wreck)
        self._process.task.cancel()

    def _clean_up(self):
        process, self._process, lines = self._process, None, len(self._log)
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks))
        del self._log[lines:]
        if self._wreck.exists():
            shutil.rmtree(self.data)
            self._wreck.rename(self.data)
        if process.task and not process.task.cancelled():
            process.task.result()  # A daemon must not fail.

    # Letting time pass

    def call(self, coroutine):
        """Return the result of one of the daemon's coroutines, such as `sessions.delete(...)`."""
        result = self._loop.run_until_complete(asyncio.wait_for(coroutine, _PATIENCE_S))
        self._notice_exit()
        return result

    def run_for(self, seconds):
        self._loop.call_later(seconds, self._loop.stop)
        self._loop.run_forever()
        self._notice_exit()

    def _notice_exit(self):
        process = self._process
        if process and process.task and (process.task.done() or not process.is_alive):
            self._clean_up()

    def run_until(self, condition):
        """Return the first true result of `condition`."""
        deadline_ns = self.time.monotonic_ns + _PATIENCE_S * S
        while not (result := condition()):
            assert self.time.monotonic_ns < deadline_ns, f"it never happened: {self._log[-9:]}"
            self.run_for(_POLL_S)
        return result

    # What happens to the job

    def strike(self, kind, *names, ago_s=0, length_s=None):
        """Have these hosts' agents, or those of `train`, report an incident."""
        length_s = 0 if kind == "died" else length_s
        length_ns = None if length_s is None else round(length_s * S)
        for host in map(self.hosts.get, names or ("w0", "w1")):
            began_ns = self.time.monotonic_ns - round(max(ago_s, length_s or 0) * S)
            host.incidents.append(Incident(kind, began_ns, length_ns))
            host.report_now()

    def heal(self, hang_becomes="stall"):
        """End every open incident. A hang stays a hang if its process ends."""
        for host in self.hosts.values():
            for each in host.incidents:
                if each.length_ns is None:
                    each.kind = hang_becomes if each.kind == "hang" else each.kind
                    each.length_ns = self.time.monotonic_ns - each.began_ns
            host.report_now()

    # What the API would do and show

    @property
    def sessions(self):
        return self.daemon.sessions

    def submit(self, duration="1s", *, hosts=(), start_in_s=None, **request):
        """Ask for a session of `train` or of these hosts. A duration of 0 is open-ended."""
        options = {"duration_ms": duration}
        if start_in_s is not None:
            options["start_timestamp_ns"] = self.time.wall_ns() + round(start_in_s * S)
        target = self.group(*hosts) if hosts else {"group": "train"}
        pending = self.daemon.context.admit(
            {**target, "profiler_options": options, **request}, "me"
        )
        return self.call(self.sessions.submit(pending)).id

    def stop(self, session_id, *, abandon=False):
        self.call(self.sessions.stop(session_id, abandon=abandon))

    def get(self, session_id):
        return self.call(self.sessions.get(session_id))

    def wait(self, session_id):
        """Return a session's manifest once it has ended."""
        return self.call(self.sessions.wait(session_id))

    def wait_until_recording(self, session_id):
        def is_recording():
            recordings = (host.recordings.get(session_id) for host in self.hosts.values())
            return any(each and each.start_ns < self.time.monotonic_ns for each in recordings)

        self.run_until(is_recording)

    def wait_until_closed(self, *session_ids):
        """Wait until these sessions, or else all, are also analysed and announced."""
        runs = self.daemon.queue.runs
        self.run_until(lambda: not runs.keys() & (session_ids or runs.keys()))

    def capture(self, *arguments, **request):
        """Run a session until it is closed, and return its manifest."""
        self.wait_until_closed(session_id := self.submit(*arguments, **request))
        return self.get(session_id)

    def all_sessions(self):
        """Their manifests, oldest first."""
        return self.call(self.sessions.page(store.SessionFilter(), None, 1000)).sessions[::-1]

    def firings(self, schedule):
        """Oldest first."""
        return self.call(self.database.run(store.recent_firings, schedule))[::-1]

    def stored_ids(self):
        """The sessions that have files in the data folder."""
        with suppress(FileNotFoundError):
            return {path.name.removesuffix("-merged") for path in (self.data / RUNS).iterdir()}
        return set()

    def metric(self, name, **labels):
        return self.daemon.context.metrics.registry.get_sample_value(f"xbaton_{name}", labels) or 0

    def logged(self, text):
        return [entry for entry in self._log if text in entry["event"]]


def _delete_all_rows(db):
    for table in reversed(tables.metadata.sorted_tables):
        db.execute(table.delete())
