"""Named places where a test can inject a fault, such as a crash or a full disk.

A failpoint is a Python audit event. Outside the tests nothing listens, so it costs about as much
as an empty call, and no setting can switch one on. The hook cannot import this module, so it calls
`sys.audit` itself.
"""

import sys


def failpoint(name: str) -> None:
    sys.audit("xbaton.failpoint", name)
