"""Adding to the reports what lets a daemon track this agent without any other call."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from typing import Any

from xbaton_agent._capture.stamps import write_stamp
from xbaton_protos.agent_pb2 import FollowRequest, HostStatus, PrepareReply

# A target whose port hangs must not hold up the news of an incident.
_MAX_WAIT_S = 0.05


async def with_tracking(
    reports: AsyncGenerator[HostStatus, None],
    request: FollowRequest,
    identify: Callable[[], Coroutine[Any, Any, PrepareReply]],
) -> AsyncGenerator[HostStatus, None]:
    """Stamp each report, and add the agent's identity to the first and whenever it changes."""
    told: PrepareReply | None = None
    asking: asyncio.Task[PrepareReply] | None = None
    due_s = 0.0
    try:
        async with aclosing(reports):
            async for status in reports:
                if not asking and time.monotonic() >= due_s:
                    # The next report may be too late, so look during the last one that is in time.
                    due_s = time.monotonic() + (request.track_every_ms - request.every_ms) / 1000
                    asking = asyncio.create_task(identify(), name="identify")
                    await asyncio.wait([asking], timeout=_MAX_WAIT_S)
                if asking and asking.done():
                    identity, asking = _without_steps(asking.result()), None
                    if identity != told:
                        status.identity.CopyFrom(told := identity)
                write_stamp(status.clock)
                yield status
    finally:
        if asking:
            asking.cancel()


def _without_steps(identity: PrepareReply) -> PrepareReply:
    """Keep only whether each source counts steps, or the identity would change all the time."""
    for source in identity.sources:
        source.step, source.step_ns = min(1, source.step), 0
    return identity
