"""Prints a JSON Schema of the data that the pages read, which `check` turns into types."""

# ruff: noqa: ANN401, ARG002, T201  It overrides pydantic's methods, and prints.

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from xbaton._daemon.api import cluster, models
from xbaton._daemon.live.model import HeatMap, LiveJob
from xbaton._model.manifest import Manifest
from xbaton._model.ranks import RankTable
from xbaton._session.progress import Progress
from xbaton_xspace._analysis.diff.changes import Diff
from xbaton_xspace._analysis.report import Report
from xbaton_xspace._timeline.model import TimelineWindow


class Data(BaseModel):
    """Everything that a page receives. A field that is named for a route holds its reply."""

    status: models.DaemonStatus
    groups: models.GroupList
    jobs: cluster.JobList
    nodes: cluster.NodeList
    schedules: models.ScheduleList
    sessions: models.SessionPage
    live: LiveJob
    heatmap: HeatMap
    ranks: RankTable
    steps: models.StepTimes
    ticket: models.Ticket
    analysis: Report
    diff: Diff
    timeline: TimelineWindow
    manifest: Manifest
    progress: Progress
    error: models.ErrorBody


class _ForTypeScript(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        """A title would become a type of its own."""
        return False

    def field_is_required(self, field: object, total: bool) -> bool:
        """Replies include the fields that have defaults."""
        return True

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        """State that a dict has any keys, since `check` closes every other object."""
        return {"additionalProperties": True} | super().dict_schema(schema)


if __name__ == "__main__":
    print(json.dumps(Data.model_json_schema(mode="serialization", schema_generator=_ForTypeScript)))
