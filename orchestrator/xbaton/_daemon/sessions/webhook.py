"""Telling another service that a session has ended, or of an incident."""

import html
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

import aiohttp

from xbaton._daemon.context import Context
from xbaton._model.manifest import Manifest
from xbaton_core.failpoints import failpoint
from xbaton_core.logs import log
from xbaton_core.retry import retry

_RETRY_PAUSES_S = (1, 5, 25)
_MAX_CHAT_LENGTH = 3000
_TIMEOUT = aiohttp.ClientTimeout(total=10)


class WebhookError(Exception):
    def __init__(self, cause: str, *, is_transient: bool = True) -> None:
        super().__init__(cause)
        self.is_transient = is_transient


async def announce(manifest: Manifest, context: Context) -> None:
    failpoint("daemon.announce")
    if manifest.trigger or not context.settings.config.webhook:  # A trigger alerts in its own time.
        return
    body = {"event": "session.ended", "session": manifest.model_dump(mode="json")}
    group = f"{manifest.group}: " if manifest.group else ""
    gist = manifest.summary.headline if manifest.summary else "; ".join(manifest.errors)
    message = f"{group}Session {manifest.id} has ended ({manifest.state}). {gist}"
    await send(context, body, message.strip(), _RETRY_PAUSES_S)


async def send(
    context: Context, body: Mapping[str, object], message: str, pauses_s: Iterable[float]
) -> None:
    """Post `body` to the webhook, if there is one, or `message` if the webhook is Slack's."""
    if not (webhook := context.settings.config.webhook):
        return
    if webhook.format == "slack":
        # Slack reads <!channel> and links out of any text in which &, < and > are not escaped.
        body = {"text": html.escape(message[:_MAX_CHAT_LENGTH], quote=False), "mrkdwn": False}
    token = context.settings.webhook_token

    async def deliver() -> None:
        if (status := await context.post_json(webhook.url, body, token)) >= 300:
            raise WebhookError(f"status {status}", is_transient=status >= 500 or status == 429)

    try:
        await retry(deliver, WebhookError, pauses_s, lambda error: error.is_transient)
    except WebhookError as error:
        context.metrics.failures.labels("webhook").inc()
        host = urlsplit(webhook.url).hostname
        log.warning("The webhook was not delivered.", to=host, cause=str(error))


async def post_json(url: str, body: object, token: str | None) -> int:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, headers=headers) as client,
            client.post(url, json=body, allow_redirects=False) as response,
        ):
            return response.status
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        # The error's text would quote the URL, which is often a secret.
        raise WebhookError(type(error).__name__) from None
