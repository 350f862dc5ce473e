"""One rank of the demo's job where there is no JAX: plain Python, with spans.

Run as `python -m xbaton._demo.plain_job RANK WORLD_SIZE RENDEZVOUS LOAD_MS`.
"""

import itertools
import queue
import socket
import struct
import sys
import time
from contextlib import suppress

import xbaton_agent
from xbaton._demo.parent import follow_parent, say_ready

_NUMBER = struct.Struct("d")


def connect(rank: int, world_size: int, rendezvous: str) -> list[socket.socket]:
    """Return rank 0's connections to all other ranks, or another rank's one to rank 0."""
    host, _, port = rendezvous.rpartition(":")
    if rank == 0:
        with socket.create_server((host, int(port))) as server:
            return [server.accept()[0] for _ in range(world_size - 1)]
    while True:
        with suppress(ConnectionRefusedError):
            return [socket.create_connection((host, int(port)))]
        time.sleep(0.02)


def all_reduce(value: float, rank: int, peers: list[socket.socket]) -> float:
    def receive(peer: socket.socket) -> float:
        return float(_NUMBER.unpack(peer.recv(_NUMBER.size, socket.MSG_WAITALL))[0])

    if rank:
        peers[0].sendall(_NUMBER.pack(value))
        return receive(peers[0])
    total = value + sum(map(receive, peers))
    for peer in peers:
        peer.sendall(_NUMBER.pack(total))
    return total


def fetch_shard() -> bytes:
    """Block for good, as a read from a dead file server does."""
    replies = queue.SimpleQueue[bytes]()
    return replies.get()


def main(rank: int, world_size: int, rendezvous: str, load_ms: int) -> None:
    must_hang = follow_parent()
    peers, weight = connect(rank, world_size, rendezvous), 0.0
    for step in itertools.count():
        with xbaton_agent.span("load_batch"):
            time.sleep(load_ms / 1000)
            if must_hang.is_set():
                fetch_shard()
        with xbaton_agent.span("gradient"):
            gradient = sum(weight - sample / 20_000 for sample in range(20_000)) / 20_000
        with xbaton_agent.span("all-reduce"):
            weight -= 0.1 * all_reduce(gradient, rank, peers) / world_size
        xbaton_agent.step()
        if step == 2:
            say_ready()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
