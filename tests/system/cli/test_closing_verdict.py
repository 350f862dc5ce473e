"""`capture` and `gather` end with the verdict, which never costs the result."""

import signal

import pytest

from tests.support.cli import invoke
from tests.support.processes import XBATON, Capture, Child, xbaton
from tests.support.verdicts import Hindrance, Pace, paced_hosts


@pytest.fixture
def words(cluster, fake):
    addresses = [each.address for each in paced_hosts(fake, Pace(10), Pace(14), Pace(10))]
    return ["capture", *addresses, "--duration", "100ms", "--out", cluster.out]


def test_the_verdict_follows_the_paths(cluster, words):
    for done in invoke(*words), invoke("gather", cluster.out):
        assert done.returncode == 0, done.stderr
        assert done.stdout.partition("View it:")[2].splitlines()[2].startswith("Slow rank: w1 ")


def test_json_neither_analyses_nor_imports_numpy(words):
    done = xbaton(*words, "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.returncode, "pydantic" in done.stderr, "numpy" in done.stderr) == (0, True, False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_skips_only_the_verdict(cluster, words, number):
    hindrance = Hindrance(cluster.folder)
    hindrance.set(Hindrance.HANG)
    capture = cluster.start(Child, [XBATON, *words, "--expect-sources", "4"], hindrance.env)
    hindrance.next_analyst()
    assert "Timeline:" in capture.log.read_text()
    capture.process.send_signal(number)
    assert capture.process.wait() == 3
    assert capture.log.read_text().endswith("there is no verdict: it was interrupted\n")


def test_a_broken_analysis_keeps_the_exit_status(cluster, words):
    hindrance = Hindrance(cluster.folder)
    hindrance.set("raise MemoryError")
    capture = cluster.start(Capture, [XBATON, *words], hindrance.env)
    assert "no verdict: MemoryError" in capture.process.communicate()[0]
    assert capture.process.returncode == 0
    assert "Traceback" not in capture.log.read_text()
