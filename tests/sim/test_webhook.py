"""The end of each session is posted, with retries where they may help."""

import json
from itertools import pairwise

import pytest

from tests.support.reports import LINE
from xbaton._daemon.sessions.webhook import WebhookError
from xbaton._traces.summary import summary_of
from xbaton_xspace._analysis.report import Finding, Report

SLACK = {"webhook": {"url": "http://webhook.invalid/", "format": "slack"}}
STARVED = Finding("input_bound", [], 30, [], [LINE], "<All> wait for input.", "Add workers.", 28)
ENDLESS = Finding("slow_rank", ["w"] * 999, 1, [], [LINE] * 99, "long " * 9999, "long " * 9999, 1)


def post_for(world, *findings, config=None):
    report = Report("healthy", findings[0].text[:100], [], [], 100, None, [], [], None, findings)
    world.analyst.summary = summary_of(report)
    world.start(**config or {})
    world.capture()
    ((_, body),) = world.webhook.posts
    return body


def test_findings_head_the_body(world):
    body = post_for(world, STARVED)
    assert list(body) == ["event", "findings", "session"]
    assert body["findings"] == [
        {
            "kind": "input_bound",
            "sources": [],
            "cost_ms": 30,
            "gain_ms": 28,
            "where": [{"function": "collate", "file": "/job/data.py", "line": 41}],
            "text": "<All> wait for input.",
            "advice": "Add workers.",
        }
    ]


def test_findings_are_bounded_in_size(world):
    assert len(json.dumps(post_for(world, *[ENDLESS] * 50)["findings"])) < 15_000


def test_findings_head_slacks_text_and_leave_room_for_the_session(world):
    first, *_, last = post_for(world, STARVED, ENDLESS, ENDLESS, config=SLACK)["text"].splitlines()
    assert first.endswith(
        "&lt;All&gt; wait for input. See collate, data.py:41. "
        "Without it, a step would take 28 ms less. Add workers."
    )
    assert last.endswith(f"Details: xbaton sessions analyze {world.all_sessions()[0].id}")


@pytest.mark.parametrize(
    ("answers", "pauses_s", "cause"),
    [
        ([], [], None),
        ([503, 429, WebhookError("TimeoutError")], [1, 5, 25], None),
        ([500, 500, 500, 502], [1, 5, 25], "status 502"),
        ([500, 404], [1], "status 404"),
        ([302], [], "status 302"),
    ],
)
def test_only_a_failure_that_may_pass_is_retried(world, answers, pauses_s, cause):
    world.webhook.answers += answers
    world.start()
    world.capture()
    assert [round(b - a) for (a, _), (b, _) in pairwise(world.webhook.posts)] == pauses_s
    assert [each["cause"] for each in world.logged("not delivered")] == [cause] * bool(cause)
    assert world.metric("failures_total", what="webhook") == bool(cause)


def test_a_delivery_that_is_being_retried_holds_no_host_and_survives_a_restart(world):
    world.webhook.answers += [500] * 4
    world.start()
    first, second = world.submit(), world.submit()
    assert world.wait(second).state == "complete"
    world.shut_down()
    world.webhook.answers.clear()
    world.webhook.posts.clear()
    world.start()
    world.wait_until_closed()
    assert sorted(world.webhook.session_ids) == sorted([first, second])
