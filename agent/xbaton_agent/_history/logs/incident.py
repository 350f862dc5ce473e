"""Something that the agent has noticed, and tells a daemon that follows it."""

import uuid
from dataclasses import dataclass, field


@dataclass(slots=True)
class Incident:
    kind: str
    start_ns: int
    end_ns: int | None = None
    detail: str = ""
    """What is wrong with a device, in words that follow its name."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
