"""The life of the processes that read traces for a daemon."""

import asyncio
import gzip
import json
import os
from contextlib import AsyncExitStack

import pytest

from tests.support.failpoints import NORMAL_PRIORITY, preloading
from tests.support.waiting import PATIENCE_S, wait_for
from xbaton._daemon.viewing import viewers as viewing
from xbaton._daemon.viewing.jobs import WindowJob
from xbaton._daemon.viewing.viewers import ViewerError, Viewers

PATIENCE_MS = PATIENCE_S * 1000


async def ask(viewers, absence, limit_ms=PATIENCE_MS):
    async with viewers.turn_for("session") as viewer:
        answer = await viewer.do(WindowJob("session", {"w0": absence}, None, None, 1, 1), limit_ms)
    return json.loads(gzip.decompress(answer))["sources"][0]["absence"]


def test_a_viewer_that_is_too_slow_or_idle_ends_and_takes_its_files_along(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | preloading(tmp_path, NORMAL_PRIORITY))
    monkeypatch.setattr(viewing, "_IDLE_S", 0)
    (scratch := tmp_path / ".viewers").mkdir()
    (scratch / "left by a crash").touch()

    async def story():
        viewers = Viewers(tmp_path)
        async with viewers.open():
            with pytest.raises(ViewerError, match=r"longer than limits\.max_analysis"):
                await ask(viewers, "first", limit_ms=0)
            assert not list(scratch.iterdir())
            assert await ask(viewers, "second") == "second"
            await asyncio.to_thread(wait_for, lambda: not list(scratch.iterdir()))

    asyncio.run(story())


def test_a_topic_keeps_its_viewer_and_a_long_queue_is_refused(tmp_path):
    async def turn(viewers, topic):
        async with viewers.turn_for(topic) as viewer:
            return viewer

    async def story():
        viewers = Viewers(tmp_path)
        async with AsyncExitStack() as held:
            busy = await held.enter_async_context(viewers.turn_for("a"))
            assert await turn(viewers, "b") is not busy
            waiting = [asyncio.create_task(turn(viewers, "a")) for _ in range(32)]
            with pytest.raises(ViewerError, match="32 requests"):
                await waiting.pop()
        assert set(await asyncio.gather(*waiting)) == {busy}

    asyncio.run(story())
