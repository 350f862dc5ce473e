"""What the API says of each group's hosts and job, whichever replica watches them."""

from collections.abc import Collection

from pydantic import BaseModel

from xbaton._daemon.api.models import GroupView
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.fleet.health import HostHealth, JobGist
from xbaton._daemon.fleet.hosts import Hosts
from xbaton._daemon.live.board import Board
from xbaton._daemon.live.heat_map import COLUMNS
from xbaton._daemon.live.heat_reader import HeatReader
from xbaton._daemon.live.job import job_gist, names_of
from xbaton._daemon.live.journal import MAX_MARKS, with_sessions
from xbaton._daemon.live.model import Gap, HeatMap, LiveJob
from xbaton._daemon.replicas.questions import Questions
from xbaton._daemon.schedules.step_slots import Position, position_of, why_no_steps
from xbaton._discovery.members import Member, Membership
from xbaton._engine.following import rank_table
from xbaton._model.ranks import RankTable, UnwatchedHost
from xbaton_core.tasks import in_thread
from xbaton_core.text import plural

_MAX_BLIND_SPOTS = 10


class _BlindSpot(BaseModel):
    hosts: str | None = None
    """Which of a group's hosts give no reports, if any."""


class _Whereabouts(BaseModel):
    position: Position | str
    """Where a group's job is, or why it counts no steps."""


class GroupViews:
    """If a group's owner does not answer, its hosts are shown as unknown, with the reason."""

    def __init__(
        self, context: Context, hosts: Hosts, board: Board, heat: HeatReader, questions: Questions
    ) -> None:
        self._context = context
        self._groups = context.groups
        self._hosts = hosts
        self._ask = questions.ask
        self._health = questions.add_topic("health", GroupView, self._own_health)
        self._gist = questions.add_topic("gist", JobGist, self._own_gist)
        self._ranks = questions.add_topic("ranks", RankTable, self._own_ranks)
        self._live = questions.add_topic("live", LiveJob, board.job)
        self._heat_map = questions.add_topic("heat_map", HeatMap, heat.latest)
        self._blind_spot = questions.add_topic("blind_spot", _BlindSpot, self._own_blind_spot)
        self._position = questions.add_topic("position", _Whereabouts, self._own_position)

    async def health(self, scope: Scope | None = None) -> list[GroupView]:
        """A parent is listed only while its look-up fails, since then jobs may be missing."""
        directory = self._groups.directory
        views = [
            GroupView(name=name, hosts=[], error=error)
            for name in ([] if scope else directory.settings.job_queries)
            if (error := self._groups.error_of(name))
        ]
        for name, view in (await self._ask(self._health, directory.current_for(scope))).items():
            if isinstance(view, str):
                hosts = [_unknown_health(member) for member in self._members(name)]
                views.append(GroupView(name=name, hosts=hosts, error=view))
            else:
                views.append(view)
            views[-1].owner = self._context.share.roster.owner_name(name)
            views[-1].parent = directory.settings.config.parent_of(name)
        return views

    async def gists(self, names: Collection[str]) -> dict[str, JobGist | str]:
        """What each group's job is doing, or why that is not known."""
        return await self._ask(self._gist, names)

    async def ranks(self, name: str) -> RankTable:
        if not isinstance(table := (await self._ask(self._ranks, [name]))[name], str):
            return table
        members = self._members(name)
        hosts = [UnwatchedHost(address=m.address, name=m.name, error=table) for m in members]
        return RankTable(ranks=[], unwatched=hosts, warnings=[table])

    async def live(self, name: str) -> LiveJob:
        """The job's state does not depend on the database, so it is shown even without that."""
        now_ns = self._context.clock.now_ns()
        if isinstance(job := (await self._ask(self._live, [name]))[name], str):
            hosts = [member.name or member.address for member in self._members(name)]
            gist = JobGist(state="unknown", hosts=len(hosts), unwatched_hosts=len(hosts))
            job = LiveJob(
                time_ns=now_ns, gist=gist, unwatched=[Gap(hosts=names_of(hosts), cause=job)]
            )
        diagnoses, warnings = [], job.warnings
        try:
            diagnoses = await self._context.database.run(store.incident_diagnoses, name, MAX_MARKS)
        except DatabaseError as error:
            warnings = [*warnings, f"the incidents' sessions are not known, as {error}"]
        additions = {
            "incidents": with_sessions(job.incidents, diagnoses, now_ns),
            "warnings": warnings,
            "owner": self._context.share.roster.owner_name(name),
        }
        return job.model_copy(update=additions)

    async def heat_map(self, name: str) -> HeatMap:
        found = (await self._ask(self._heat_map, [name]))[name]
        return HeatMap(columns=COLUMNS, put_off=found) if isinstance(found, str) else found

    async def blind_spots(self, scope: Scope | None) -> list[str]:
        """A warning for each trigger that does not see all its hosts."""
        directory, warnings = self._groups.directory, []
        visible = set(directory.current_for(scope))
        triggers = [each for each in directory.triggers if each.group in visible]
        spots = await self._ask(self._blind_spot, {trigger.group for trigger in triggers})
        for trigger in triggers:
            who = f"trigger {trigger.name}"
            who += f" of {trigger.group}" if trigger.group in directory.jobs else ""
            if isinstance(spot := spots[trigger.group], str):
                warnings.append(f"{who} may not be watching: {spot}")
            elif spot.hosts:
                warnings.append(f"{who} does not watch {spot.hosts}")
        if more := len(warnings[_MAX_BLIND_SPOTS:]):
            warnings[_MAX_BLIND_SPOTS:] = [f"{plural(more, 'more group')} are not wholly watched"]
        return warnings

    async def positions(self, names: Collection[str]) -> dict[str, Position | str]:
        """The step that each group's job is at, or why that is not known."""
        answers = (await self._ask(self._position, names)).items()
        return {name: each if isinstance(each, str) else each.position for name, each in answers}

    def _members(self, name: str) -> tuple[Member, ...]:
        return self._groups.members.get(name, Membership()).members  # A reload may have removed it.

    async def _own_health(self, name: str) -> GroupView:
        hosts = list(map(self._hosts.view, self._members(name)))
        job = await self._own_gist(name)
        return GroupView(name=name, hosts=hosts, error=self._groups.error_of(name), job=job)

    async def _own_gist(self, name: str) -> JobGist:
        return await in_thread(job_gist, self._hosts.feeds.snapshot(name))

    async def _own_ranks(self, name: str) -> RankTable:
        feeds, warnings = self._hosts.feeds.snapshot(name), self._groups.warnings_of(name)
        return await in_thread(lambda: rank_table(feeds, warnings, for_daemon=True))

    async def _own_position(self, name: str) -> _Whereabouts:
        feeds = self._hosts.feeds.snapshot(name)
        return _Whereabouts(position=position_of(feeds) or why_no_steps(feeds))

    async def _own_blind_spot(self, name: str) -> _BlindSpot:
        feeds = self._hosts.feeds.unwatched(name)
        lost = [(feed.address, feed.error) for feed in feeds if not feed.is_awaited]
        causes = [f"{at}: {error.worded(for_daemon=True)}" for at, error in lost if error]
        if not causes:
            return _BlindSpot()
        count = f"{len(causes):,} of {plural(len(self._members(name)), 'host')}"
        return _BlindSpot(hosts=f"{count}, such as {causes[0]}")


def _unknown_health(member: Member) -> HostHealth:
    place = {"pod": member.pod, "node": member.node, "rank": member.rank}
    return HostHealth.model_validate({"address": member.address, "name": member.name, **place})
