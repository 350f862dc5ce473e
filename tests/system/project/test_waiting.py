"""A wait that fails must say why, and must not outlast the process that it waits for."""

import sys

import pytest

from tests.support.failpoints import doing_at
from tests.support.processes import Capture, Child
from tests.support.waiting import wait_for


def queue_length():
    return 3


def test_a_crash_ends_a_wait_with_what_it_last_saw_and_the_childs_log(cluster):
    cluster.start(Child, [sys.executable, "-c", "exit('out of widgets')"], None)
    with pytest.raises(pytest.fail.Exception, match="child-0 crashed with 1") as failure:
        wait_for(lambda: queue_length() == 0)
    assert "queue_length: 3" in str(failure.value)
    assert "out of widgets" in str(failure.value)


def test_even_a_clean_exit_ends_a_wait_that_needs_the_child(cluster):
    capture = cluster.start(Capture, [sys.executable, "-c", "pass"], None)
    with pytest.raises(pytest.fail.Exception, match="capture-0 exited with 0"):
        capture.wait_until_it_says("Merging")


def test_a_failpoint_that_the_source_lacks_is_refused(tmp_path):
    with pytest.raises(AssertionError, match="has no failpoint"):
        doing_at(tmp_path, "agent.renamed", "pass")
