"""Choosing the traces that are worth a look: those that a report names, and a few healthy peers."""

from collections.abc import Iterator
from statistics import median

from xbaton._model.manifest import Manifest
from xbaton_core.text import distinct
from xbaton_xspace._analysis.report import Report, SourceReport

# A finding can name a whole pipeline stage, and nobody views thousands of traces.
_MAX_FOR_A_FINDING, _MAX_NAMED = 16, 64
_PEERS = 3


def suspects_of(report: Report, manifest: Manifest) -> list[str]:
    """Return the names of the sources to fetch. A report that names nobody gets peers alone."""
    lists = [each.sources for each in report.findings] + [[it.source for it in report.stragglers]]
    if first_bad := (report.inf_or_nan or {}).get("first"):
        lists.append([first_bad["source"]])
    named = distinct(name for names in lists for name in names[:_MAX_FOR_A_FINDING])[:_MAX_NAMED]
    peers = _healthy_peers(report, named, {name for names in lists for name in names})
    return list(_with_companions({*named, *peers}, manifest))


def _healthy_peers(report: Report, named: list[str], blamed: set[str]) -> list[str]:
    """Pick the most typical sources, preferring the worst suspect's stage, and other hosts."""
    worst = next((each for each in report.sources if each.name in named[:1]), None)
    healthy = [each for each in report.sources if each.name not in blamed]
    usual_ms = median([each.excess_ms for each in healthy if each.excess_ms is not None] or [0])

    def oddity(source: SourceReport) -> tuple[bool, bool, bool, float]:
        return (
            not source.step_count,
            worst is not None and source.stage != worst.stage,
            worst is not None and source.host == worst.host,
            abs((source.excess_ms or 0) - usual_ms),
        )

    return [each.name for each in sorted(healthy, key=oddity)[:_PEERS]]


def _with_companions(names: set[str], manifest: Manifest) -> Iterator[str]:
    """Add each source's history and sampled stacks, whose names begin with its own."""
    for host in manifest.hosts:
        own = [source.name for source in host.sources]
        prefixes = tuple(f"{name}-" for name in own if name in names and name != host.name)
        is_whole = host.name in names
        yield from (name for name in own if is_whole or name in names or name.startswith(prefixes))
