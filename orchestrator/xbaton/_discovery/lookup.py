"""Runs a query of any kind. A look-up blocks, so the daemon runs it in a thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from xbaton._discovery.members import DiscoveryError, Job, Membership
from xbaton._discovery.queries import Dns, Kubernetes, Query, Slurm, Srv, format_query
from xbaton_core.problems import Code, problem


@dataclass(frozen=True, slots=True)
class JobsQuery:
    """Asks for the jobs among a query's hosts, each with its own."""

    among: Kubernetes | Slurm


def look_up(query: Query) -> Membership:
    """Return at least one member, or raise DiscoveryError."""
    with _naming(query):
        return replace(_dispatch(query), queries=(format_query(query),))


def look_up_jobs(query: Kubernetes | Slurm) -> tuple[Job, ...]:
    """Return the jobs that have not ended, which may be none, or raise DiscoveryError."""
    with _naming(query):
        if isinstance(query, Kubernetes):
            from xbaton._discovery import kubernetes

            jobs = tuple(kubernetes.find_jobs(query))
        else:
            from xbaton._discovery import slurm

            jobs = tuple(slurm.find_jobs(query))
    queries = (format_query(query),)
    return tuple(replace(job, found=replace(job.found, queries=queries)) for job in jobs)


@contextmanager
def _naming(query: Query) -> Iterator[None]:
    try:
        yield
    except DiscoveryError as error:
        error.problem = problem(Code.LOOKUP_FAILED, query=format_query(query), cause=error.problem)
        error.query = query
        raise


def _dispatch(query: Query) -> Membership:
    """Import only the module that the query needs, since aiohttp and dnspython load slowly."""
    match query:
        case Kubernetes():
            from xbaton._discovery.kubernetes import find_pods

            return find_pods(query)
        case Slurm():
            from xbaton._discovery.slurm import find_nodes

            return find_nodes(query)
        case Dns():
            from xbaton._discovery.names import find_addresses

            return find_addresses(query)
        case Srv():
            from xbaton._discovery.names import find_services

            return find_services(query)
        case Path():
            from xbaton._discovery.hosts_file import read_hosts

            return read_hosts(query)
