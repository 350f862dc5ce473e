"""One rank of a plain job, in which rank 1's `augment` is slow while a file exists.

Run as `python slowable_job.py RANK WORLD_SIZE RENDEZVOUS FILE`.
"""

import itertools
import sys
import time
from pathlib import Path

import xbaton_agent
from xbaton._demo.plain_job import all_reduce, connect


def read_shard():
    time.sleep(0.02)


def augment(is_slow):
    time.sleep(0.15 if is_slow else 0.002)


def main(rank, world_size, rendezvous, flag):
    peers = connect(rank, world_size, rendezvous)
    for step in itertools.count():
        with xbaton_agent.span("load_batch"):
            read_shard()
            augment(rank == 1 and flag.exists())
        with xbaton_agent.span("all-reduce"):
            all_reduce(1.0, rank, peers)
        xbaton_agent.step()
        if step == 2:
            print("ready", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
