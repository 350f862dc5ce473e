"""Telling another service that a session has ended, or of an incident."""

import html
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

import aiohttp

from xbaton._daemon.context import Context
from xbaton._model.manifest import FindingSummary, Manifest
from xbaton_core.failpoints import failpoint
from xbaton_core.logs import log
from xbaton_core.retry import retry
from xbaton_core.text import format_ns, printable

_RETRY_PAUSES_S = (1, 5, 25)
_MAX_CHAT_LENGTH, _MAX_CHAT_FINDINGS = 3000, 3
_TIMEOUT = aiohttp.ClientTimeout(total=10)


class WebhookError(Exception):
    def __init__(self, cause: str, *, is_transient: bool = True) -> None:
        super().__init__(cause)
        self.is_transient = is_transient


async def announce(manifest: Manifest, context: Context) -> None:
    failpoint("daemon.announce")
    if manifest.trigger or not context.settings.config.webhook:  # A trigger alerts in its own time.
        return
    session = manifest.model_dump(mode="json")
    findings = session["summary"]["findings"] if manifest.summary else []
    body = {"event": "session.ended", "findings": findings, "session": session}
    await send(context, body, _message(manifest), _RETRY_PAUSES_S)


def _message(manifest: Manifest) -> str:
    group = f"{manifest.group}: " if manifest.group else ""
    ending = f"Session {manifest.id} has ended ({manifest.state})."
    if not (manifest.summary and manifest.summary.findings):
        gist = manifest.summary.headline if manifest.summary else "; ".join(manifest.errors)
        return f"{group}{ending} {gist}".strip()
    ending += f" Details: xbaton sessions analyze {manifest.id}"
    findings = group + "\n".join(map(_describe, manifest.summary.findings[:_MAX_CHAT_FINDINGS]))
    return f"{findings[: _MAX_CHAT_LENGTH - len(ending) - 1]}\n{ending}"


def _describe(finding: FindingSummary) -> str:
    parts = [finding.text]
    if finding.where:
        place = finding.where[0]
        if (line := f"{place.file.rpartition('/')[2]}:{place.line}") not in finding.text:
            parts.append(f"See {place.function}, {line}.")
    if finding.gain_ms:
        parts.append(
            f"Without it, a step would take {format_ns(round(finding.gain_ms * 1e6))} less."
        )
    return printable(" ".join([*parts, finding.advice]))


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
