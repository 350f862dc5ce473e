"""When CUPTI is detached. This is the decision alone: only tests/gpu meets the real library."""

import os
from types import SimpleNamespace

import pytest

from xbaton_agent._hook.frameworks.cupti import Cupti

VARIABLE = "TEARDOWN_CUPTI"


@pytest.fixture(autouse=True)
def _unset(monkeypatch):
    monkeypatch.setenv(VARIABLE, "")  # So that it is restored.
    monkeypatch.delenv(VARIABLE)


def cupti_of(cuda, calls=None):
    synchronize = lambda: calls.append("synchronize")  # noqa: E731
    return Cupti(
        SimpleNamespace(
            version=SimpleNamespace(cuda=cuda), cuda=SimpleNamespace(synchronize=synchronize)
        )
    )


@pytest.mark.parametrize(
    ("cuda", "all_threads", "is_forced", "cause"),
    [
        ("12.4", False, False, "can crash a job on CUDA 12.4"),
        ("12.10", True, False, "other threads"),
        ("13.0", False, True, "about to exit"),
    ],
)
def test_it_stays_attached_where_detaching_is_not_safe(cuda, all_threads, is_forced, cause):
    assert cause in cupti_of(cuda).why_not_detach(all_threads=all_threads, is_forced=is_forced)


def test_the_jobs_own_setting_is_left_as_it_is(monkeypatch):
    monkeypatch.setenv(VARIABLE, "0")
    cupti = cupti_of("12.8")
    assert f"has set {VARIABLE}" in cupti.why_not_detach(all_threads=False, is_forced=False)
    assert cupti.stop(lambda: os.environ[VARIABLE], detach=False) == "0"


def test_kineto_is_told_to_detach_only_at_the_stops_where_that_is_safe():
    cupti = cupti_of("12.6", calls := [])
    assert cupti.why_not_detach(all_threads=False, is_forced=False) is None
    cupti.stop(lambda: calls.append(os.environ[VARIABLE]), detach=True)
    assert calls[:2] == ["1", "synchronize"]
    assert "about to exit" in cupti.why_not_detach(all_threads=False, is_forced=True)
    assert cupti.stop(lambda: os.environ[VARIABLE], detach=False) == "0"
    assert os.environ[VARIABLE] == "1"
