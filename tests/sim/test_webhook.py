"""The end of each session is posted, with retries where they may help."""

from itertools import pairwise

import pytest

from xbaton._daemon.sessions.webhook import WebhookError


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
