"""Fetching the table of ranks for `top`, from agents or from a daemon, once or again and again."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing
from urllib.parse import quote

from xbaton._cli.exits import Exit, fail, print_result, say
from xbaton._cli.render.ranks import live_ranks, print_ranks
from xbaton._cli.render.terminal import console
from xbaton._cli.workflows.addresses import find_hosts, read_arguments
from xbaton._client.http import CoordinatorError, HttpTransport
from xbaton._clock import SteadyClock
from xbaton._discovery.members import DiscoveryError, Membership
from xbaton._engine.following import HostFeed, follow_request, rank_table, retry_pause_s
from xbaton._engine.links.connecting import connect
from xbaton._engine.links.link import ConnectionSettings, LinkContext
from xbaton._library.hosts import LOCAL_AGENT, NO_LOCAL_AGENT, lacks_local_agent
from xbaton._library.running import allow_many_connections
from xbaton._model.ranks import RankTable
from xbaton_core.address import Address
from xbaton_core.status import CaptureError
from xbaton_core.tasks import with_helpers
from xbaton_core.text import first_few

_REFRESH_S = 1.0
_POLL_S = 0.02


def top_of_hosts(addresses: Sequence[str], settings: ConnectionSettings, *, as_json: bool) -> Exit:
    if not addresses and lacks_local_agent():
        say("warning", NO_LOCAL_AGENT)  # The live table shows an agent that starts later.
    try:
        found = find_hosts(read_arguments(addresses or [LOCAL_AGENT]), (), 0)
    except DiscoveryError as error:
        fail(error, Exit.FAILED)
    allow_many_connections()
    return asyncio.run(_top_of_hosts(found, settings, as_json=as_json))


def top_of_group(daemon: HttpTransport, group: str | None, *, as_json: bool) -> Exit:
    names = [each["name"] for each in daemon.call("GET", "/groups")["groups"]]
    if (group := group or (names[0] if len(names) == 1 else "")) not in names:
        fail(f"--group must name one of the daemon's groups: {first_few(names) or 'it has none'}")

    def fetch() -> RankTable:
        return RankTable.model_validate(daemon.call("GET", f"/groups/{quote(group)}/ranks"))

    try:
        table = fetch()
    except CoordinatorError as error:
        if error.status == 404:
            fail(
                f"{daemon.url} is too old to show ranks; upgrade it, or give the agents' addresses"
            )
        raise
    if as_json or not console().is_terminal:
        return _print_once(table, as_json=as_json)
    with live_ranks() as show:
        while True:
            show(table)
            time.sleep(_REFRESH_S)
            try:
                table = fetch()
            except CoordinatorError as error:  # Old figures would look like a job that hangs.
                table = RankTable(ranks=[], unwatched=[], warnings=[str(error)])


async def _top_of_hosts(found: Membership, settings: ConnectionSettings, *, as_json: bool) -> Exit:
    shared = LinkContext("", settings, SteadyClock(), len(found.members))
    feeds = [HostFeed(member.address, member.name) for member in found.members]
    for feed, member in zip(feeds, found.members, strict=True):
        feed.error = member.absence or feed.error

    async def show_feeds() -> Exit:
        is_live = console().is_terminal and not as_json
        deadline_s = time.monotonic() + (_REFRESH_S if is_live else float("inf"))
        while any(feed.is_awaited for feed in feeds) and time.monotonic() < deadline_s:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)
        if not is_live:
            return _print_once(rank_table(feeds, found.warnings, for_daemon=False), as_json=as_json)
        with live_ranks() as show:
            while True:
                show(rank_table(feeds, found.warnings, for_daemon=False))
                await asyncio.sleep(_REFRESH_S)

    return await with_helpers(show_feeds(), *(_follow(f, shared) for f in feeds if f.is_awaited))


async def _follow(feed: HostFeed, shared: LinkContext) -> None:
    request = follow_request(shared.hosts)
    while True:
        try:
            async with aclosing(await connect(Address.parse(feed.address), shared)) as link:
                ended = await feed.follow(link, request, shared.clock, lambda: None)
        except CaptureError as error:
            ended = error
        feed.error = ended.problem
        await asyncio.sleep(max(retry_pause_s(ended), request.every_ms / 1000))


def _print_once(table: RankTable, *, as_json: bool) -> Exit:
    if as_json:
        print_result(table.model_dump_json(indent=2))
    else:
        print_ranks(table)
    if not table.unwatched:
        return Exit.COMPLETE
    return Exit.PARTIAL if table.ranks else Exit.FAILED
