"""What a session needs of its hosts, by which queues take turns."""

from dataclasses import dataclass

from xbaton._session.timing import Timing


@dataclass(frozen=True, slots=True)
class Claim:
    """The hosts that a session still needs, and when. Replicas read each other's."""

    session_id: str
    hosts: frozenset[str]
    timing: Timing
    must_wait: bool = True
    """False if the session is armed already, or has ended."""
    is_diagnosing: bool = False
    """Whether it is a diagnosis that has not ended. That claims no host."""
