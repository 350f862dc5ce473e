"""The engine's messages name flags. For a daemon's users, the same things have other names."""

import re

from xbaton._model.manifest import HostRecord, Manifest, SourceRecord

_TERMS = {
    "`xbaton gather`": "`xbaton sessions gather`",
    "--cap": "cap_ms",
    "--job-budget": "job_budget_bytes",
    "--memory-budget": "agents.memory_budget",
    "--merge-only": "merge_only",
    "--min-hosts": "min_hosts",
    "--steps": "steps",
    "--tls-ca": "agents.ca_file",
    "--tls-cert": "agents.cert_file",
    "--tls-key": "agents.key_file",
    "--tls-server-name": "agents.server_name",
    "--token-file": "agents.token_file",
    "--trust-clocks": "trust_clocks",
    "--wait": "wait_ms",
}
# These speak of the agent's own flags, which stay as they are.
_OF_THE_AGENT = ("start it with --tls-cert and --tls-key", "its --tls-ca")
_PATTERN = re.compile("|".join(map(re.escape, (*_OF_THE_AGENT, *_TERMS))))


def in_daemon_terms(text: str) -> str:
    return _PATTERN.sub(lambda match: _TERMS.get(match[0], match[0]), text)


def reword(manifest: Manifest) -> None:
    records: list[Manifest | HostRecord | SourceRecord] = [manifest, *manifest.hosts]
    records += (source for host in manifest.hosts for source in host.sources)
    for record in records:
        record.errors = list(map(in_daemon_terms, record.errors))
        record.warnings = list(map(in_daemon_terms, record.warnings))
