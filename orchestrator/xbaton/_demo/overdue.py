"""Waiting until the agents themselves have noticed that the demo's job hangs."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing

from xbaton._clock import SteadyClock
from xbaton._demo.cluster import DemoError
from xbaton._engine.following import HostFeed
from xbaton._engine.links.connecting import connect
from xbaton._engine.links.link import ConnectionSettings, LinkContext
from xbaton._model.ranks import STUCK_STATES
from xbaton_core.address import Address
from xbaton_core.status import CaptureError
from xbaton_core.tasks import with_helpers
from xbaton_protos.agent_pb2 import FollowRequest

_REPORT_EVERY_MS = 100
_TIMEOUT_S = 30


async def wait_until_overdue(addresses: Sequence[str]) -> None:
    """Return once every rank's step is overdue, which makes it a hang to a diagnosis."""
    shared = LinkContext("", ConnectionSettings(), SteadyClock(), len(addresses))
    feeds, is_overdue = [HostFeed(address) for address in addresses], asyncio.Event()

    def check() -> None:
        if all(any(each.state in STUCK_STATES for each in feed.processes) for feed in feeds):
            is_overdue.set()

    async def follow(feed: HostFeed) -> None:
        request = FollowRequest(every_ms=_REPORT_EVERY_MS)
        async with aclosing(await connect(Address.parse(feed.address), shared)) as link:
            raise await feed.follow(link, request, shared.clock, check)

    try:
        async with asyncio.timeout(_TIMEOUT_S):
            await with_helpers(is_overdue.wait(), *map(follow, feeds))
    except CaptureError as error:
        raise DemoError(f"one of the demo's agents stopped reporting: {error}") from None
    except TimeoutError:
        raise DemoError(f"the agents reported no overdue step within {_TIMEOUT_S} s") from None
