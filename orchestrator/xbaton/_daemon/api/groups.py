"""The routes about what each group's job is doing, and how fast it has been."""

from dataclasses import asdict, dataclass

from xbaton._daemon.api import models
from xbaton._daemon.api.group_views import GroupViews
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.live.model import HeatMap, LiveJob
from xbaton._daemon.step_times import compare_with_yesterday
from xbaton._model.ranks import RankTable

_GROUP = "/api/v1/groups/{name}"


@dataclass
class GroupRoutes:
    _context: Context
    _views: GroupViews

    def routes(self) -> list[Route]:
        return [
            Route("GET", f"{_GROUP}/ranks", self.list_ranks, "read", RankTable),
            Route("GET", f"{_GROUP}/live", self.get_live_job, "read", LiveJob),
            Route("GET", f"{_GROUP}/heatmap", self.get_heat_map, "read", HeatMap),
            Route("GET", f"{_GROUP}/steps", self.get_step_times, "read", models.StepTimes),
        ]

    async def list_ranks(self, request: ApiRequest) -> RankTable:
        """List what each of a group's processes is doing, as its agent last reported."""
        return await self._views.ranks(request.name)

    async def get_live_job(self, request: ApiRequest) -> LiveJob:
        """Get what a group's job is doing, where it is held up, and the last day's incidents."""
        return await self._views.live(request.name)

    async def get_heat_map(self, request: ApiRequest) -> HeatMap:
        """Get each rank's latest steps as last read. Asking has them read again, if that is due."""
        return await self._views.heat_map(request.name)

    async def get_step_times(self, request: ApiRequest) -> models.StepTimes:
        """Get a group's step time over the past months, and compare it with yesterday's."""
        name = request.name
        comparisons = await compare_with_yesterday(self._context, [name])
        samples = await self._context.database.run(store.step_samples, name)
        return models.StepTimes(**asdict(comparisons[name]), samples=samples)
