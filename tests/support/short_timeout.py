"""A short host timeout for the victims of a fault only, so that it cannot fail a bystander.

As a launcher, `short_timeout.py ADDRESS xbaton capture ...`, it runs that command with one victim.
"""

import runpy
import sys
from copy import copy
from dataclasses import replace
from unittest.mock import patch

from xbaton._engine.links import connecting

SHORT_TIMEOUT_S = 2


def short_timeout_for(*addresses):
    """Return a context manager that applies to the sessions which this process runs."""

    def connect(address, shared, connect=connecting.connect):
        if str(address) in addresses:
            shared = copy(shared)
            shared.connection = replace(shared.connection, timeout_s=SHORT_TIMEOUT_S)
        return connect(address, shared)

    return patch.object(connecting, "connect", connect)


if __name__ == "__main__":
    _, victim, *sys.argv = sys.argv
    with short_timeout_for(victim):
        runpy.run_module("xbaton", run_name="__main__")
