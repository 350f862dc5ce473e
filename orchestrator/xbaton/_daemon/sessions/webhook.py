"""Telling another service that a session has ended."""

import asyncio
from urllib.parse import urlsplit

import aiohttp
import structlog

from xbaton._daemon.context import Context
from xbaton._model.manifest import Manifest
from xbaton_core.failpoints import failpoint

log = structlog.get_logger()

_PAUSES_S = (0, 1, 5, 25)
_TIMEOUT = aiohttp.ClientTimeout(total=10)


async def announce(manifest: Manifest, context: Context) -> None:
    failpoint("daemon.announce")
    if not (webhook := context.settings.config.webhook):
        return
    body = {"event": "session.ended", "session": manifest.model_dump(mode="json")}
    token = context.settings.webhook_token
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    for pause_s in _PAUSES_S:
        await asyncio.sleep(pause_s)
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT, headers=headers) as client,
                client.post(webhook.url, json=body, allow_redirects=False) as response,
            ):
                if response.status < 300:
                    return
                cause = f"status {response.status}"
                if response.status < 500 and response.status != 429:
                    break
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = type(error).__name__  # Its text would quote the URL, which is often the secret.
    context.metrics.failures.labels("webhook").inc()
    log.warning("The webhook was not delivered.", to=urlsplit(webhook.url).hostname, cause=cause)
