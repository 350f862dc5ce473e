"""Starting sessions from the webhook of Prometheus's Alertmanager.

Alertmanager sends a whole group of alerts each time one of them changes, and again every few
hours. So a session starts only for an alert that is newer than any that this group has sent.
"""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from xbaton._daemon.api import models
from xbaton._daemon.api.app import validated
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.config.requests import InvalidError, no_such_group
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.sessions.service import Sessions
from xbaton_core.logs import log
from xbaton_core.text import printable

# The second is the label of the daemon's own metrics.
_GROUP_LABELS = ("xbaton_group", "group")
_SINCE = "1h"


def _in_utc(text: str) -> str:
    """Write a time so that later ones sort later."""
    try:
        return datetime.fromisoformat(text).astimezone(UTC).isoformat(timespec="microseconds")
    except (ValueError, OverflowError):
        raise ValueError("must be a time like 2027-01-31T09:00:00Z") from None


class Alert(BaseModel):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    starts_at: Annotated[str, AfterValidator(_in_utc)] = Field(alias="startsAt")


class Notification(BaseModel):
    """The part of Alertmanager's payload that is read. Other fields are ignored."""

    group_key: str = Field("", alias="groupKey")
    alerts: list[Alert]


class AlertQuery(models.Query):
    group: models.Name | None = Field(None, description="Else each alert's label names its group.")
    steps: int = Field(0, ge=0, lt=2**32, description="Capture this many, instead of diagnosing.")


class AlertSessions(BaseModel):
    sessions: list[str] = Field(description="For each group with a firing alert, a session's id.")


@dataclass
class AlertmanagerRoutes:
    _context: Context
    _sessions: Sessions

    def routes(self) -> list[Route]:
        post = partial(
            Route, "POST", status=202, query=AlertQuery, body=Notification, errors=(429,)
        )
        return [
            post("/api/v1/alertmanager", self.take_alerts, "full", AlertSessions, minds_scope=True)
        ]

    async def take_alerts(self, request: ApiRequest) -> AlertSessions:
        """Diagnose the groups that Alertmanager's firing alerts name. A repeat starts nothing."""
        notification: Notification = validated(Notification, request.body)
        await self._context.groups.wait_until_known()
        by_group = self._firing_by_group(notification, request)
        sender = _digest(f"{notification.group_key} {request.query.steps}")[:16]
        ids = []
        for group, alerts in by_group.items():
            newest = max(alerts, key=lambda alert: alert.starts_at)
            ids.append(await self._session_for(group, newest, sender, request))
        return AlertSessions(sessions=ids)

    def _firing_by_group(self, sent: Notification, request: ApiRequest) -> dict[str, list[Alert]]:
        """An alert for no known group is an error only if every firing alert is one."""
        groups = self._context.groups.directory.visible_to(request.scope)
        asked, by_group = request.query.group, defaultdict(list)
        firing = [alert for alert in sent.alerts if alert.status == "firing"]
        for alert in firing:
            name = asked or next(filter(None, map(alert.labels.get, _GROUP_LABELS)), "")
            if name in groups:
                by_group[name].append(alert)
        if firing and not by_group:
            fix = "name one as ?group=NAME, or in each alert's label xbaton_group"
            raise InvalidError([(("group",), f"{no_such_group(groups)}; {fix}")])
        return by_group

    async def _session_for(self, group: str, alert: Alert, sender: str, request: ApiRequest) -> str:
        wanted = store.SessionFilter(group=group, labels=[("alerts", sender)], with_hosts=False)
        for last in (await self._sessions.page(wanted, None, 1)).sessions:
            if last.labels.get("alert_began", "") >= alert.starts_at:
                return last.id
        name = printable(alert.labels.get("alertname", "")[:256])
        labels = {"alertname": name, "alert_began": alert.starts_at, "alerts": sender}
        what = {"steps": steps} if (steps := request.query.steps) else {"since_ms": _SINCE}
        body = {"group": group, "labels": labels, **what}
        pending = await self._context.admit_from(request.caller, request.scope, body)
        key = _digest(f"alertmanager {sender} {group} {alert.starts_at}")  # For a pair of senders.
        manifest = await self._sessions.submit(pending, store.Idempotency(key, key))
        log.info("An alert asked for a session.", session=manifest.id, group=group, alert=name)
        return manifest.id


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
