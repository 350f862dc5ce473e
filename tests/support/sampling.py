"""Seeded tests that run a small sample in the quick suite, and their full count as `heavy`."""

import inspect

import pytest
from hypothesis import given, settings


def counts(quick, full):
    """Give a test the parameter `count`."""
    return pytest.mark.parametrize("count", [quick, pytest.param(full, marks=pytest.mark.heavy)])


def sampled(quick, full, *strategies, **named):
    """Like Hypothesis's `given`, with these two numbers of examples."""

    def decorate(test):
        runs = {
            n: settings(max_examples=n)(given(*strategies, **named)(test)) for n in (quick, full)
        }

        def run(count, **fixtures):
            runs[count](**fixtures)

        names = ["count", *inspect.signature(runs[quick]).parameters]
        kind = inspect.Parameter.KEYWORD_ONLY
        run.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        return counts(quick, full)(run)

    return decorate
