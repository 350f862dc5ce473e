"""Where a Slurm job's agents listen. Jobs share nodes, so each job has a port of its own."""

STEP_NAME = "xbaton-agent"
"""The name of the step that runs a job's agents. A colon and their port follow it."""

# Above Linux's ephemeral ports, and above those that job scripts derive for MASTER_PORT.
# deploy/slurm/xbaton-prolog has the same rule.
_FIRST_PORT, _PORTS = 61_000, 4000


def default_port(job_id: int) -> int:
    return _FIRST_PORT + job_id % _PORTS
