"""Counting each iteration once, whatever reports it."""

import pytest

from xbaton_agent._hook.journal import Journal
from xbaton_agent._hook.steps import StepCounter


class Optimizer:
    pass


@pytest.mark.parametrize(
    ("calls", "counted"),
    [("ababab", 3), ("a" + "b" * 17, 3), ("aa.a.a.", 3), ("abcabc", 2)],
    ids=["two optimizers", "a new phase", "step() takes over", "one for each parameter"],
)
def test_each_step_counts_once(calls, counted):
    steps, optimizers = StepCounter(Journal()), {name: Optimizer() for name in "abc"}
    for name in calls:
        steps.count(optimizers.get(name))
    assert steps.current == counted
