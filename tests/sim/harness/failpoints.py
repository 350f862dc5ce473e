"""Acting at failpoints in the test's own process."""

import sys
from functools import cache

from tests.support.failpoints import known_failpoints

actions = {}
"""For each failpoint's name, the functions to call at its next visits."""


def add(name, action, times):
    assert name in known_failpoints(), f"the source has no failpoint {name!r}"
    _listen()
    actions.setdefault(name, []).extend([action] * times)


@cache
def _listen():
    """An audit hook cannot be removed, so one serves all tests."""

    def hook(event, arguments):
        if event == "xbaton.failpoint" and (pending := actions.get(arguments[0])):
            pending.pop(0)()

    sys.addaudithook(hook)
