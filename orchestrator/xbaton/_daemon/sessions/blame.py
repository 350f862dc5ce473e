"""Charging a finding to the hosts at fault: an Event on each pod, and a count against each node."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._discovery.events import PodEvent
from xbaton._model.culprits import hosts_of
from xbaton._model.manifest import HostRecord, Manifest
from xbaton_core.logs import log

_MAX_EVENTS = 16
# Kubernetes takes 1,024 bytes, and the session's id has to fit after the text.
_MAX_TEXT_LENGTH = 700
# These follow from the job's code, wherever it runs.
_NO_NODES_FAULT = ("slow_stage", "recompiling", "memory_growth")


class Charge(NamedTuple):
    """A finding's text, and the sources that it blames."""

    text: str
    sources: Sequence[str]


async def blame_for_session(context: Context, manifest: Manifest) -> None:
    """Charge an analysed session's findings. Raise DatabaseError.

    A trigger's diagnosis is charged only when it alerts, since its hang may prove a checkpoint.
    """
    if not manifest.summary or (manifest.trigger and manifest.policy.since_ms):
        return
    by_kind = defaultdict(list)
    for finding in manifest.summary.findings:
        if finding.sources:
            by_kind[finding.kind].append(Charge(finding.text, finding.sources))
    for kind, charges in by_kind.items():
        await blame(context, manifest, kind, charges)


async def blame(context: Context, manifest: Manifest, kind: str, charges: Sequence[Charge]) -> None:
    """Charge a session's findings of one kind, unless that was done. Raise DatabaseError."""
    hosts = hosts_of(manifest, [source for each in charges for source in each.sources])
    nodes = {host.node for host in hosts if host.node and kind not in _NO_NODES_FAULT}
    events = [event for each in charges for event in _events(manifest, kind, each) if event]
    if not (nodes or events):
        return
    write, now_ns = context.database.run_fenced, context.clock.now_ns()
    is_news = await write(store.add_blames, manifest, kind, nodes, now_ns)
    if is_news and events and context.settings.config.kubernetes_events:
        try:
            await context.post_events(events)
        except Exception as error:  # noqa: BLE001  Kubernetes' client must not end the daemon.
            context.metrics.failures.labels("event").inc()
            log.warning("A finding was not written as an Event.", cause=str(error) or repr(error))


def _events(manifest: Manifest, kind: str, charge: Charge) -> list[PodEvent | None]:
    """If the charge names none of the session's sources, its Event goes to the job's first pod."""
    text = charge.text
    text = text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}..."
    message = f"{text} Details: xbaton sessions analyze {manifest.id}"
    if hosts := hosts_of(manifest, charge.sources):
        return [_event(host, kind, message, host.node) for host in hosts[:_MAX_EVENTS]]
    message = f"No pod in particular is blamed. {message}"
    return [_event(host, kind, message, None) for host in manifest.hosts[:1]]


def _event(host: HostRecord, kind: str, message: str, node: str | None) -> PodEvent | None:
    if not (host.pod and host.namespace):
        return None
    reason = f"Xbaton{kind.title().replace('_', '')}"
    message = f"On node {node}: {message}" if node else message
    return PodEvent(host.namespace, host.pod, host.pod_uid, node, reason, message)
