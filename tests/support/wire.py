"""Two new network namespaces, and a bad line between them. Run it in a user namespace.

Each has a TUN device, and every packet passes through this process, which needs nothing more of the
kernel. It prints its descriptors of the two namespaces. Each line of standard input then sets the
conditions, as JSON, and is answered with what has happened so far. The namespaces end with it.
"""

import ctypes
import fcntl
import heapq
import json
import os
import random
import select
import struct
import subprocess
import sys
import time
from dataclasses import dataclass

NEAR, FAR = "192.0.2.1", "192.0.2.2"
CLONE_NEWNET, TUNSETIFF, IFF_TUN_NO_PI = 0x40000000, 0x400454CA, 0x1001


@dataclass
class Conditions:
    loss: float = 0
    out_ms: float = 0
    back_ms: float = 0
    jitter_ms: float = 0
    cut_after_bytes: float = float("inf")
    """Once this much has come back, nothing passes either way."""


def new_end(ip, address, peer):
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"wire", IFF_TUN_NO_PI))
    steps = f"link set lo up\naddr add {address} peer {peer} dev wire\nlink set wire mtu 9000 up\n"
    subprocess.run([ip, "-batch", "-"], input=steps, text=True, check=True)
    return device, os.open("/proc/self/ns/net", os.O_RDONLY)


def relay(near, far):
    conditions, generator, in_flight = Conditions(), random.Random(1), []
    seen = {"back_bytes": 0, "dropped": 0}
    while True:
        wait_s = max(0, in_flight[0][0] - time.monotonic()) if in_flight else None
        for source in select.select([sys.stdin, near, far], [], [], wait_s)[0]:
            if source is sys.stdin:
                if not (line := sys.stdin.readline()):
                    return
                conditions = Conditions(**json.loads(line))
                print(json.dumps(seen), flush=True)
                continue
            packet = os.read(source, 1 << 16)
            if (
                seen["back_bytes"] > conditions.cut_after_bytes
                or generator.random() < conditions.loss
            ):
                seen["dropped"] += 1
                continue
            seen["back_bytes"] += len(packet) if source == far else 0
            delay_ms = conditions.back_ms if source == far else conditions.out_ms
            due = time.monotonic() + (delay_ms + generator.uniform(0, conditions.jitter_ms)) / 1000
            heapq.heappush(in_flight, (due, near if source == far else far, packet))
        while in_flight and in_flight[0][0] <= time.monotonic():
            os.write(*heapq.heappop(in_flight)[1:])


if __name__ == "__main__":
    near, near_space = new_end(sys.argv[1], NEAR, FAR)
    far, far_space = new_end(sys.argv[1], FAR, NEAR)
    print(near_space, far_space, flush=True)
    relay(near, far)
