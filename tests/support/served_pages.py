"""A job to look at in the daemon's pages, and signing in to them."""

import sys

from tests.support.processes import free_address

TOKENS = {"XBATON_API_TOKEN": "full-secret", "XBATON_API_READ_TOKEN": "read-secret"}


def job_with_a_slow_rank(cluster):
    rendezvous, agents = free_address(), [cluster.agent(name=f"w{rank}") for rank in range(2)]
    for rank, (agent, load_ms) in enumerate(zip(agents, (20, 80), strict=True)):
        command = sys.executable, "-m", "xbaton._demo.plain_job", rank, 2, rendezvous, load_ms
        last = cluster.run(
            *command, socket=agent.socket, env={"RANK": str(rank), "WORLD_SIZE": "2"}
        )
    last.wait_until_ready()
    for agent in agents:
        agent.wait_for_sources()
    return agents


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
