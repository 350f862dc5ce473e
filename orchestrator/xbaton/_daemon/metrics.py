"""What Prometheus can scrape. docs/daemon.md lists each."""

from collections.abc import Collection
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from xbaton._model.manifest import Manifest, Summary


def _remove(gauge: Gauge, labels: tuple[str, str]) -> None:
    with suppress(KeyError):  # Older prometheus_client raises it for unknown labels.
        gauge.remove(*labels)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"xbaton_{name}", text, labels, registry=self.registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"xbaton_{name}", text, labels, registry=self.registry)

        self.sessions = counter("sessions", "Sessions that ended.", "state")
        self.hosts = counter("host_captures", "Hosts of the sessions that ended.", "status")
        self.firings = counter("firings", "Slots of schedules.", "schedule", "outcome")
        self.failures = counter("failures", "Things that the daemon could not do.", "what")
        self.requests = counter("http_requests", "Answers of the API.", "route", "code")
        self.queued = gauge("sessions_queued", "Sessions that wait for their hosts or their time.")
        self.running = gauge("sessions_running", "Sessions under way.")
        self.stored = gauge("stored_bytes", "The size of all stored sessions.")
        self.leads = gauge("leads", "1 on the replica that runs whatever has no group.")
        self.group_owned = gauge("group_owned", "1 on the replica that owns the group.", "group")
        self.tasks = gauge("asyncio_tasks", "Tasks in the event loop.")
        self.config_ok = gauge("config_ok", "0 while `xbaton check` would refuse the file.")
        self.damaged = gauge("damaged_sessions", "Sessions whose records were found damaged.")
        self.host_up = gauge("host_up", "Whether a host answered its last check.", "address")
        self.clock_offset = gauge("clock_offset_seconds", "An agent's clock minus ours.", "address")
        self.incidents = counter("incidents", "Incidents that triggers saw.", "trigger", "kind")
        self.group_step = gauge("group_step_seconds", "The median rank's step time.", "group")
        self.group_rate = gauge("group_steps_per_second", "Over the last minute.", "group")
        self.group_ratio = gauge("group_step_ratio", "Step time over yesterday's.", "group")
        self.group_hangs = gauge("group_hangs", "1 while an agent reports a hang.", "group")
        self.group_unwatched = gauge(
            "group_hosts_unwatched", "Hosts that give no reports.", "group"
        )
        self.group_info = gauge(
            "group_info", "1 for each job's group.", "group", "parent", "tenant", "name", "kind"
        )
        self.group_lookup_ok = gauge("group_lookup_ok", "0 while its look-up fails.", "group")
        blamed = "group", "kind", "namespace", "pod", "node"
        self.group_fault = gauge("group_fault", "1 for each host blamed for an incident.", *blamed)
        self.node_findings = gauge(
            "node_findings", "Findings that blamed a node in the last week.", "node", "kind"
        )
        self.node_jobs = gauge("node_jobs_blamed", "In how many groups those were.", "node")
        self._verdicts = counter("verdicts", "Sessions that were analysed.", "verdict")
        self._step = gauge("step_seconds", "The latest step time.", "group", "schedule")
        self._excess = gauge(
            "straggler_excess_seconds", "The latest straggler's excess.", "group", "schedule"
        )
        self._latest_ids: dict[tuple[str, str], str] = {}
        self.overhead = Histogram(
            "xbaton_session_overhead_seconds",
            "From the end of a session's window until its files were ready.",
            buckets=(0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600),
            registry=self.registry,
        )

    def count_session(self, manifest: Manifest, now_ns: int | None) -> None:
        """Count an ended session. `now_ns` is None for a resumed one, whose overhead is unknown."""
        self.sessions.labels(manifest.state).inc()
        for host in manifest.hosts:
            self.hosts.labels(host.status).inc()
        if now_ns and manifest.stop_ns and manifest.stored_sources and not manifest.policy.since_ms:
            self.overhead.observe(max(0, now_ns - manifest.stop_ns) / 1e9)

    def count_verdict(self, manifest: Manifest, summary: Summary) -> None:
        self._verdicts.labels(summary.verdict).inc()
        labels = manifest.group or "", manifest.schedule or ""
        is_latest = manifest.id >= self._latest_ids.get(labels, "")
        if manifest.policy.since_ms or not (manifest.group and is_latest):
            return
        self._latest_ids[labels] = manifest.id
        excess_ms = 0 if summary.verdict == "healthy" else summary.excess_ms
        for gauge, value_ms in (self._step, summary.step_ms), (self._excess, excess_ms):
            if value_ms is None:
                _remove(gauge, labels)
            else:
                gauge.labels(*labels).set(value_ms / 1000)

    def keep_latest_of(self, groups: Collection[str], schedules: Collection[str]) -> None:
        """Drop the step gauges of every group and schedule but these."""
        for group, schedule in list(self._latest_ids):
            if group not in groups or (schedule and schedule not in schedules):
                del self._latest_ids[group, schedule]
                _remove(self._step, (group, schedule))
                _remove(self._excess, (group, schedule))
