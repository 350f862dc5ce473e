"""Many real agents in one process: fleet.py FOLDER COUNT TRACE [FIRST_RANK WORLD_SIZE].

Each replays the trace as its one source. With ranks, each has eight sources of the job that is
recorded beside the trace. It prints the agents' addresses, and then for each line of input when the
last of them was armed.
"""

import asyncio
import gc
import json
import resource
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import structlog
from stand_ins import RANKS_PER_HOST, Replay, ReplayRegistry, replay_history, replay_job

from xbaton_agent._serving.server import AgentSettings, serving
from xbaton_core.address import Address


def hosts_of_job(count: int, trace: Path, first_rank: int, world_size: int) -> list[list[Replay]]:
    def replay(rank: int) -> Replay:
        own = trace.with_name(f"rank{rank}.trace")
        return Replay(own if own.exists() else trace, rank, world_size)

    firsts = range(first_rank, first_rank + count * RANKS_PER_HOST, RANKS_PER_HOST)
    return [list(map(replay, range(first, first + RANKS_PER_HOST))) for first in firsts]


async def serve(folder: Path, hosts: list[list[Replay]]) -> None:
    async with AsyncExitStack() as stack:
        addresses = []
        for number, replays in enumerate(hosts):
            settings = AgentSettings(
                Address.parse("127.0.0.1:0", any_port=True),
                f"{folder.name}-{number}",
                socket=folder / f"{number}.sock",
                spool=folder / str(number),
            )
            agent = serving(settings, ReplayRegistry(replays))
            addresses.append(str(await stack.enter_async_context(agent)))
        gc.freeze()  # Otherwise each agent would pay for scanning all the others' objects.
        gc.set_threshold(50_000)
        print(json.dumps(addresses), flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(Replay.last_armed_ns, flush=True)


def main(folder: Path, count: int, trace: Path, *ranks: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    replay_history()
    if ranks:
        replay_job(trace.parent)
    hosts = hosts_of_job(count, trace, *ranks) if ranks else [[Replay(trace)]] * count
    asyncio.run(serve(folder, hosts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), *map(int, sys.argv[4:]))
