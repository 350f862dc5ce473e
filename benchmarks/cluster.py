"""What watching many jobs costs a daemon: python -m benchmarks.cluster [JOBS]

Each job has four pods, whose agents report eight ranks each. The agents are real, and replay their
job. A small server lists the pods in the place of Kubernetes', whose own work is not measured.
"""

import json
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from benchmarks import replaying
from benchmarks.measuring import report, sized
from tests.support.operators import manifests_of, pods_of
from tests.support.pods import injected
from tests.support.processes import Cluster, Daemon
from tests.support.waiting import wait_for

JOBS, PODS_PER_JOB = sized(300, tiny=2), 4
WATCH_S, REQUESTS = sized((30, 10), tiny=(0.1, 1))
GROUP = {"kubernetes": {"namespace": "ml"}, "per_job": True}


def pods_at(addresses: Sequence[str]) -> list[dict]:
    """The pods of PyTorchJobs, each with the sidecar and the port of one agent."""
    (manifest,) = manifests_of("PyTorchJob", "NAME", replicas=PODS_PER_JOB)
    templates = [json.dumps(injected(pod, "--port=54321")) for pod in pods_of([manifest])]
    pods = []
    for number, address in enumerate(addresses):
        job, index = divmod(number, PODS_PER_JOB)
        host, port = address.split(":")
        text = templates[index].replace("NAME-", f"train{job}-").replace('"NAME"', f'"train{job}"')
        pod = json.loads(text.replace("54321", port))
        pods.append(pod | {"status": {"phase": "Running", "podIP": host}})
    return pods


@contextmanager
def listing(pods: list[dict], kubeconfig: Path) -> Iterator[None]:
    page = json.dumps({"kind": "PodList", "metadata": {}, "items": pods}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        config = {
            "clusters": [
                {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
            ],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def times_ms(daemon: Daemon, route: str) -> list[float]:
    taken = []
    for _ in range(REQUESTS):
        began_s = time.monotonic()
        assert daemon.http("GET", route).status == 200
        taken.append((time.monotonic() - began_s) * 1000)
    return taken


def main(jobs: int = JOBS) -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(folder := Path(name)) as cluster:
        trace, count = replaying.write_trace(folder / "trace", 1000), jobs * PODS_PER_JOB
        fleet = replaying.start_fleet(cluster, "fleet", count, trace)
        pods, kubeconfig = pods_at(replaying.addresses_of(fleet)), folder / "kubeconfig"
        cluster.enter_context(listing(pods, kubeconfig))
        config = {"groups": {"all": GROUP}, "triggers": [{"name": "watch", "group": "all"}]}
        daemon = cluster.daemon(config, env={"KUBECONFIG": str(kubeconfig)})

        def are_watched() -> bool:
            time.sleep(WATCH_S / 30)
            gists = [job["gist"] for job in daemon.get("jobs")["jobs"]]
            return sum(bool(it and not it["unwatched_hosts"]) for it in gists) == jobs

        wait_for(are_watched, needs=daemon)
        time.sleep(WATCH_S)  # Clocks are probed more often at first.
        process, who = psutil.Process(daemon.process.pid), f"{jobs} jobs on {count} agents"
        process.cpu_percent()
        time.sleep(WATCH_S)
        report(f"{who}: the daemon's CPU", [process.cpu_percent()], "% of a core", 0)
        for route in "jobs", "/metrics":
            report(f"{who}: {route}", times_ms(daemon, route), "ms", 0)
        report(f"{who}: peak memory", [replaying.peak_mb(process.pid)], "MB", 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
