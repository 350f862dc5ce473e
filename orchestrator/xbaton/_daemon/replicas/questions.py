"""Asking a group's owner what only it knows, such as its hosts' health.

Owners could publish all of that every second, but it is large and rarely wanted, and a dead
owner's last word would look current. Replicas could call each other, but would need addresses and
certificates for that. So a question goes through the database, and its answer is made on demand.
"""

import asyncio
import json
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.wakeup import Wakeup
from xbaton_core.tasks import finish_all, in_thread

T = TypeVar("T", bound=BaseModel)

_TIMEOUT_S = 3
_POLL_S = 0.04


@dataclass(frozen=True, slots=True)
class Topic(Generic[T]):
    name: str
    model: type[T]
    tell: Callable[[str], Awaitable[T]]
    """Answers for a group that this daemon watches."""


class Questions:
    def __init__(self, context: Context) -> None:
        self.have_arrived = Wakeup()
        self._context = context
        self._database = context.database
        self._topics: dict[str, Topic[Any]] = {}

    def add_topic(self, name: str, model: type[T], tell: Callable[[str], Awaitable[T]]) -> Topic[T]:
        self._topics[name] = topic = Topic(name, model, tell)
        return topic

    async def ask(self, topic: Topic[T], groups: Collection[str]) -> dict[str, T | str]:
        """Return each group's answer, or a sentence on why there is none."""
        answers, failure = await self._tell(topic, groups), None
        if self._database.is_shared:
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    await self._ask_owners(topic, groups, answers)
            except TimeoutError:
                pass
            except DatabaseError as error:
                failure = f"the replica that watches the group cannot be asked, as {error}"
        return {name: answers.get(name) or failure or self._why_silent(name) for name in groups}

    async def answer_others(self) -> None:
        """Run for one term. Raise DatabaseError."""
        while True:
            await self.have_arrived.wait()
            self.have_arrived.clear()
            for key, text in (await self._database.run_fenced(store.open_questions)).items():
                question = json.loads(text)
                topic = self._topics.get(question["topic"])  # A newer replica may know more.
                answers = await self._tell(topic, question["groups"]) if topic else {}
                packed = await in_thread(_pack, answers)
                await self._database.run_fenced(store.answer_question, key, packed)

    async def _tell(self, topic: Topic[T], groups: Collection[str]) -> dict[str, T]:
        is_watched = self._context.groups.is_watched
        return {name: await topic.tell(name) for name in groups if is_watched(name)}

    async def _ask_owners(
        self, topic: Topic[T], groups: Collection[str], answers: dict[str, T]
    ) -> None:
        """Add to `answers` until it has every group. A group may move meanwhile, even to us."""
        while missing := [name for name in groups if name not in answers]:
            owners, by_owner = self._context.share.roster.owners, defaultdict(list)
            for name in filter(owners.__contains__, missing):
                by_owner[owners[name]].append(name)
            await finish_all(*(self._ask_one(topic, *each, answers) for each in by_owner.items()))
            if missing := [name for name in missing if name not in answers]:
                await asyncio.sleep(_POLL_S)
                answers |= await self._tell(topic, missing)

    async def _ask_one(
        self, topic: Topic[T], replica_id: int, groups: Sequence[str], answers: dict[str, T]
    ) -> None:
        run, text = self._database.run, json.dumps({"topic": topic.name, "groups": groups})
        key = await run(store.ask_question, replica_id, text, self._context.clock.now_ns())
        while replica_id in self._context.share.roster.replicas:
            await asyncio.sleep(_POLL_S)
            if packed := await run(store.answer_to, key):
                answers |= await in_thread(_unpack, packed, topic.model)
                break
        with suppress(DatabaseError):  # A later question clears it away.
            await run(store.forget_question, key)

    def _why_silent(self, group: str) -> str:
        if not (roster := self._context.share.roster).replicas:
            return "this replica has lost the database, so it cannot ask the group's owner"
        if owner := roster.owner_name(group):
            return f"replica {owner} owns the group, but does not answer; ask again shortly"
        return "no replica watches the group at the moment; ask again shortly"


def _pack(answers: dict[str, BaseModel]) -> bytes:
    texts = {group: answer.model_dump_json() for group, answer in answers.items()}
    return zlib.compress(json.dumps(texts).encode(), level=1)


def _unpack(packed: bytes, model: type[T]) -> dict[str, T]:
    texts = json.loads(zlib.decompress(packed))
    return {group: model.model_validate_json(text) for group, text in texts.items()}
