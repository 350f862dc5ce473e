"""One replica of a server, whose requests arrive at random.

Run as `replica.py steps|spans|pytorch FOLDER NUMBER REQUEST_SECONDS`. With `steps` it marks spans
and steps, and with `spans` only spans. With `pytorch` it marks nothing, and computes rather than
sleeps. FOLDER/traffic.json gives each replica's requests a second and its slowness. The time of
each request that a capture saw goes to FOLDER/requests-NUMBER.
"""

import json
import os
import random
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import xbaton_agent


def sleeping_model(request_s):
    return lambda slowness: time.sleep(request_s * slowness * random.uniform(0.8, 1.2))


def pytorch_model():
    """A slow replica runs the same ops on more rows, so that each of them takes longer."""
    import torch

    torch.set_num_threads(1)
    layers = torch.nn.Linear(512, 512), torch.nn.GELU(), torch.nn.Linear(512, 512)
    model, rows = torch.nn.Sequential(*layers).eval(), torch.ones(4096, 512)
    return torch.inference_mode()(lambda slowness: model(rows[: 128 * slowness]).argmax().item())


def main(style, folder, number, request_s):
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    answer = pytorch_model() if style == "pytorch" else sleeping_model(float(request_s))
    span = nullcontext if style == "pytorch" else xbaton_agent.span
    with span("handle"):
        answer(1)
    print("ready", flush=True)
    arrives_at = time.perf_counter()
    with Path(folder, f"requests-{number}").open("a", buffering=1) as log:
        while True:
            rate, slowness = json.loads(Path(folder, "traffic.json").read_text())[int(number)]
            # Requests that have waited for a second are turned away.
            arrives_at = max(arrives_at + random.expovariate(rate), time.perf_counter() - 1)
            with span("idle"):
                time.sleep(max(0, arrives_at - time.perf_counter()))
            began, was_recording = time.perf_counter(), xbaton_agent.is_recording()
            with span("handle"):
                answer(slowness)
            if was_recording and xbaton_agent.is_recording():
                print(time.perf_counter() - began, file=log)
            if style == "steps":
                xbaton_agent.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
