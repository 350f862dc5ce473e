"""Comparing a daemon's sessions, through the API and by `xbaton diff`."""

import gzip
import json
import sqlite3
from contextlib import closing

from tests.support.cli import invoke
from tests.support.processes import free_address, group_of
from tests.support.verdicts import Pace, paced_hosts, report_of


def test_sessions_are_compared_by_id_and_what_cannot_be_is_explained(cluster, fake):
    pace = Pace(10)
    daemon = cluster.daemon(
        group_of(*paced_hosts(fake, Pace(10), pace)) | {"allowed_addresses": ["loopback"]}
    )

    def analysed(**body):
        report_of(daemon, session_id := daemon.capture(**body)["id"])
        return session_id

    def ask(after, query="", headers=None):
        return daemon.http("GET", f"sessions/{after}/diff?before={before}{query}", headers=headers)

    def refusal(*arguments):
        return (reply := ask(*arguments)).status, reply.json["error"]["message"]

    def run(*words):
        return invoke("diff", *words, "--coordinator", daemon.url, cwd=cluster.folder)

    before = analysed()
    pace.step_ms = 14
    changes = ask(after := analysed()).json
    assert changes["cause"] == "w1 spends 4 ms more a step in aten::mm."
    packed = ask(after, "&threshold=50", {"Accept-Encoding": "gzip"}).content
    assert json.loads(gzip.decompress(packed))["outcome"] == "same"
    (cluster.folder / "baseline.json").write_bytes(report_of(daemon, before).content)
    for done in run(before, after, "--json"), run("baseline.json", "latest", "--json"):
        assert (done.returncode, json.loads(done.stdout)) == (1, changes)

    queued, absent = daemon.start(delay_ms="1h"), "20200101-000000-aaaaa"
    failed = analysed(service_addresses=[free_address()])
    for session_id, status, cause in (
        (queued, 409, "has not ended"),
        (absent, 404, "there is no such session"),
        (failed, 404, "has no analysis"),
    ):
        found, message = refusal(session_id)
        assert (found, message.startswith(session_id), cause in message) == (status, True, True)
        done = run(before, session_id)
        assert (done.returncode, cause in done.stderr) == (2, True)
    diagnosis = daemon.http("POST", "sessions", {"group": "train", "since_ms": 1000}).json["id"]
    assert refusal(diagnosis)[1].startswith(f"{diagnosis}: the session is a diagnosis")
    assert refusal(after, "&threshold=nan")[0] == 422

    def store_report(content):
        with closing(sqlite3.connect(daemon.data / "xbaton.sqlite")) as database, database:
            database.execute(
                "UPDATE analyses SET report = ? WHERE session_id = ?", (content, after)
            )

    stepless = report_of(daemon, after).json | {"sources": []}
    store_report(gzip.compress(json.dumps(stepless).encode()))
    assert refusal(after) == (422, "the second has no steps; capture for longer, or mark them")
    store_report(b"not gzip")
    assert refusal(after)[1].startswith(f"the report of {after} is damaged")
