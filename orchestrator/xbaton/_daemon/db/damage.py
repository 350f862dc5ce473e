"""Sessions whose rows cannot be read. Each is named and skipped, so that it costs no other."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import structlog
from pydantic import ValidationError

from xbaton._model.manifest import Manifest

log = structlog.get_logger()

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Damage:
    id: str
    cause: str

    def __str__(self) -> str:
        return (
            f"the database's record of session {self.id} is damaged ({self.cause}), so it is "
            f"skipped; `xbaton sessions delete {self.id}` removes it with its files"
        )


class DamagedError(Exception):
    def __init__(self, damage: Damage) -> None:
        super().__init__(str(damage))
        self.damage = damage


def parse_manifest(session_id: str, text: str) -> Manifest | Damage:
    try:
        manifest = Manifest.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        return Damage(
            session_id, f"{'.'.join(map(str, first['loc'])) or 'manifest'}: {first['msg']}"
        )
    if manifest.id != session_id:  # Removing it would remove another session's files.
        return Damage(session_id, "its manifest has another id")
    return manifest


class DamageLog:
    """The damage that this daemon has met."""

    def __init__(self) -> None:
        self.by_id: dict[str, Damage] = {}

    def note(self, damage: Damage) -> None:
        if damage.id not in self.by_id:
            log.error("A session's record is damaged.", session=damage.id, cause=str(damage))
        self.by_id[damage.id] = damage

    def forget(self, session_id: str) -> None:
        self.by_id.pop(session_id, None)

    def intact(self, rows: Iterable[T | Damage]) -> list[T]:
        """Note the damaged rows, and return the others."""
        others = []
        for row in rows:
            if isinstance(row, Damage):
                self.note(row)
            else:
                others.append(row)
        return others
