"""What stands in for Kubernetes: the jobs that a look-up finds, and the Events that it is sent."""

from dataclasses import replace

from xbaton._daemon.fleet.lookups import ask_in_thread
from xbaton._discovery.lookup import JobsQuery
from xbaton._discovery.members import Job, Member, Membership
from xbaton_core.problems import Code, problem
from xbaton_core.rpc.tenants import namespace_tenant


class Platform:
    def __init__(self, hosts):
        self.events = []
        self.error = None
        """While it is set, every request raises it."""
        self._hosts, self._jobs = hosts, {}

    def run(self, name, *hosts, namespace="ml", nodes=None, tenant=None):
        """Start a job on these hosts, or move it there. Its first pod is NAME-0."""
        tenant = tenant or namespace_tenant(namespace)
        members = tuple(
            Member(
                self._hosts[host].address,
                pod=f"{name}-{rank}",
                node=nodes[rank] if nodes else f"node-{host}",
                rank=rank,
                namespace=namespace,
                pod_uid=f"uid-{name}-{rank}",
                token_of=tenant,
            )
            for rank, host in enumerate(hosts)
        )
        self._jobs[name] = Job((namespace, "job", name), "Job", name, tenant, Membership(members))

    def queue(self, name):
        """Make all of a job's pods pending."""
        job, why = self._jobs[name], problem(Code.POD_PENDING, reason=None, namespace="ml")
        members = tuple(replace(each, absence=why) for each in job.found.members)
        self._jobs[name] = replace(job, found=Membership(members))

    def end(self, name):
        del self._jobs[name]

    async def look_up(self, query):
        if not isinstance(query, JobsQuery):
            return await ask_in_thread(query)
        if self.error:
            raise self.error
        return tuple(self._jobs.values())

    async def post_events(self, events):
        if self.error:
            raise self.error
        self.events += events
