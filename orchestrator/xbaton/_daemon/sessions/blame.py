"""Charging a finding to the hosts at fault: an Event on each pod, and a count against each node."""

from collections.abc import Sequence

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._discovery.events import PodEvent
from xbaton._discovery.members import DiscoveryError
from xbaton._model.culprits import hosts_of
from xbaton._model.manifest import HostRecord, Manifest
from xbaton_core.logs import log

_MAX_EVENTS = 16
# Kubernetes takes 1,024 bytes, and the session's id has to fit after the text.
_MAX_TEXT_LENGTH = 700
# All ranks of a stage are slow by the model's design, wherever they run.
_NO_HOSTS_FAULT = "slow_stage"


async def blame_for_session(context: Context, manifest: Manifest) -> None:
    """Charge an analysed session's findings. Raise DatabaseError.

    A trigger's diagnosis is charged only when it alerts, since its hang may prove a checkpoint.
    """
    if not manifest.summary or (manifest.trigger and manifest.policy.since_ms):
        return
    for finding in manifest.summary.findings:
        if finding.sources:
            await blame(context, manifest, finding.kind, finding.sources, finding.text)


async def blame(
    context: Context, manifest: Manifest, kind: str, sources: Sequence[str], text: str
) -> None:
    """Charge one finding, unless the session has charged its nodes with one of this kind.

    If it has no `sources`, its Event goes to the job's first pod. Raise DatabaseError.
    """
    hosts, now_ns = hosts_of(manifest, sources), context.clock.now_ns()
    nodes = {host.node for host in hosts if host.node and kind != _NO_HOSTS_FAULT}
    is_news = not nodes or await context.database.run_fenced(
        store.add_blames, manifest, kind, nodes, now_ns
    )
    text = text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}..."
    message = f"{text} Details: xbaton sessions analyze {manifest.id}"
    if hosts:
        events = [_event(host, kind, message, host.node) for host in hosts[:_MAX_EVENTS]]
    else:
        message = f"No pod in particular is blamed. {message}"
        events = [_event(host, kind, message, None) for host in manifest.hosts[:1]]
    if is_news and context.settings.config.kubernetes_events and any(events):
        try:
            await context.post_events(list(filter(None, events)))
        except DiscoveryError as error:
            context.metrics.failures.labels("event").inc()
            log.warning("A finding was not written as an Event.", cause=str(error))


def _event(host: HostRecord, kind: str, message: str, node: str | None) -> PodEvent | None:
    if not (host.pod and host.namespace):
        return None
    reason = f"Xbaton{kind.title().replace('_', '')}"
    message = f"On node {node}: {message}" if node else message
    return PodEvent(host.namespace, host.pod, host.pod_uid, node, reason, message)
