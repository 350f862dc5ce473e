"""Keeping this replica's queue in step with the open sessions in the database.

Any replica may add a session. The owner of its group takes it, or the leader if it has no group,
and runs it until it is closed, even if the group moves. Each replica publishes which hosts its
sessions need, so that all see the same queue.
"""

from collections.abc import Mapping, Set

from xbaton._daemon.claim import Claim
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.postgres import SILENCE_MS
from xbaton._daemon.sessions.service import Sessions
from xbaton._daemon.share import LEAD, Roster
from xbaton._model.manifest import Manifest
from xbaton._session.progress import Progress
from xbaton._session.timing import MS


class Exchange:
    """Lasts for one term. Its methods raise DatabaseError, which ends the term."""

    def __init__(self, context: Context, sessions: Sessions, replica_id: int) -> None:
        self._context = context
        self._write = context.database.run_fenced
        self._sessions = sessions
        self._queue = sessions.queue
        self._id = replica_id
        self._progress: dict[str, Progress] = {}
        self._claims: dict[str, Claim] = {}
        """Both are of our own sessions, as the database has them."""
        self._others: dict[str, tuple[int | None, Claim]] = {}
        """The claims of the other open sessions, each with its revision."""

    async def sync(self, roster: Roster) -> None:
        queue = self._queue
        if queue.is_draining and (unstarted := queue.drop_unstarted()):
            await self._write(store.give_up_sessions, unstarted)
        expected = set(queue.expected)
        found = await self._publish_and_list()
        elsewhere = [
            each for each in found if each.replica_id != self._id and each.id not in queue.broken
        ]
        ours = [each.id for each in elsewhere if self._falls_to_us(each, roster)]
        taken = await self._take(ours) if ours else {}
        await self._read_claims([each for each in elsewhere if each.id not in taken])
        # No await from here on: the queue must never see a session twice, or not at all.
        for manifest in taken.values():
            self._sessions.take_up(manifest)
        others = [each for each in elsewhere if each.id in self._others]
        claims = {each.id: self._others[each.id][1] for each in others}
        started = {each.id for each in others if each.has_turn}
        queue.see_others(claims, started, no_longer_expected=expected)
        queue.apply({each.id: each.request for each in found if each.request})

    async def _publish_and_list(self) -> list[store.OpenSession]:
        runs = self._queue.runs
        progress = {key: run.progress() for key, run in runs.items()}
        claims = {key: run.claim() for key, run in runs.items()}
        for key in self._claims.keys() & self._queue.broken:  # It stays open, but needs no host.
            claims[key] = Claim(key, frozenset(), self._claims[key].timing, must_wait=False)
        news = (
            {key: progress[key] for key in _changed(progress, self._progress)},
            [claims[key] for key in _changed(claims, self._claims)],
        )
        self._progress, self._claims = progress, claims
        return await self._write(store.sync_sessions, *news)

    async def _take(self, session_ids: list[str]) -> dict[str, Manifest]:
        found = await self._write(store.take_sessions, session_ids)
        taken = {each.id: each for each in self._context.damage.intact(found)}
        if damaged := [each.id for each in found if each.id not in taken]:  # Until it is mended.
            await self._write(store.give_up_sessions, damaged)
        return taken

    async def _read_claims(self, others: list[store.OpenSession]) -> None:
        revisions = {each.id: each.revision for each in others}
        known = {key: each for key, each in self._others.items() if key in revisions}
        if stale := _changed(revisions, {key: each[0] for key, each in known.items()}):
            claims, manifests = await self._write(store.read_claims, stale)
            for manifest in self._context.damage.intact(manifests):
                if claim := self._sessions.claim_of(manifest):
                    claims[manifest.id] = claim
            known |= {key: (revisions[key], claim) for key, claim in claims.items()}
        self._others = known

    def _falls_to_us(self, session: store.OpenSession, roster: Roster) -> bool:
        if session.replica_id is not None or self._queue.is_draining:
            return False
        group = session.group or LEAD
        if session.id in self._others and not (group in roster.owners or roster.candidates(group)):
            # Either the group is gone, or its replica has yet to publish a reload.
            created_ns = self._others[session.id][1].timing.created_ns
            if self._context.clock.now_ns() > created_ns + SILENCE_MS * MS:
                group = LEAD
        return roster.owners.get(group) == self._id


def _changed(now: Mapping[str, object], before: Mapping[str, object]) -> Set[str]:
    return {key for key, value in now.items() if key not in before or before[key] != value}
