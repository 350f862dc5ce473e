"""Sessions whose rows cannot be read. Each is reported and skipped, so the others still work."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from xbaton._model.manifest import Manifest
from xbaton_core.logs import log

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Damage:
    id: str
    cause: str

    @classmethod
    def from_error(cls, session_id: str, error: ValidationError, *parents: str) -> "Damage":
        first = error.errors()[0]
        field = ".".join(map(str, (*parents, *first["loc"]))) or "manifest"
        return cls(session_id, f"{field}: {first['msg']}")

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
        return Damage.from_error(session_id, error)
    if manifest.id != session_id:  # Removal goes by this id, and would hit another session.
        return Damage(session_id, "its manifest has another id")
    return manifest


class DamageLog:
    """The damaged sessions that this daemon has found. Each is logged once."""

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
