"""Following the configuration file, and the secrets that it names, as they change."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog

from xbaton._daemon.config.settings import Settings, read_config, secret_files, with_secrets
from xbaton._daemon.context import Alarm, Context
from xbaton_core.status import SetupError
from xbaton_core.tasks import in_thread

log = structlog.get_logger()

_POLL_S = 0.5


class Reloader:
    """Compares contents, which also sees a link being swapped and works on every file system."""

    def __init__(self, path: Path, context: Context) -> None:
        self.loaded_ns = time.time_ns()
        self.error: str | None = None
        self._path = path
        self._context = context
        self._watched = [path, *secret_files(context.settings.config, path)]
        self._tried = self._digest()
        self._alarm = Alarm()
        self._asked = False

    def ask(self) -> None:
        self._asked = True
        self._alarm.ring()

    async def run(self, on_reload: Callable[[], None]) -> None:
        last = self._tried
        while True:
            await self._alarm.sleep(_POLL_S)
            seen = await in_thread(self._digest)
            # Half of a file can be a valid file, so a change must hold still for one poll.
            if self._asked or self._tried != seen == last:
                self._asked = False
                if settings := await in_thread(self._load):
                    self._context.settings = settings
                    on_reload()
            last = seen

    def _load(self) -> Settings | None:
        self._tried = self._digest()
        try:
            file = read_config(self._path)
            watched = [self._path, *secret_files(file.config, self._path)]
            if watched != self._watched:
                self._watched = watched
                self._tried = self._digest()
                file = read_config(self._path)  # The digest may be of a later version.
            settings = with_secrets(file, self._path)
            _require_same_footing(self._context.settings, settings, self._path)
        except Exception as error:  # noqa: BLE001  No file may end a running daemon.
            self.error = str(error) if isinstance(error, SetupError) else f"{self._path}: {error!r}"
            log.error("The new configuration is refused; the old one stays.", cause=self.error)
            return None
        self.error, self.loaded_ns = None, time.time_ns()
        log.info("The configuration is reloaded.")
        log_warnings(settings)
        return settings

    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        for path in self._watched:
            with suppress(OSError), path.open("rb") as file:
                digest.update(file.read(8 << 20))
            digest.update(b"\0")
        return digest.digest()


def log_warnings(settings: Settings) -> None:
    if settings.file.suspends_retention:
        log.warning("Retention is suspended.", cause="\n".join(settings.warnings))
    elif settings.warnings:
        log.warning("The configuration needs mending.", cause="\n".join(settings.warnings))


def _require_same_footing(old: Settings, new: Settings, path: Path) -> None:
    def footing(settings: Settings) -> dict[str, object]:
        config = settings.config
        fixed = {name: getattr(config, name) for name in ("listen", "profiler_listen")}
        places = {"data_dir": settings.data_dir, "database": settings.database_url}
        return {**fixed, **places, "tls": config.tls is None}

    if changed := [name for name, value in footing(old).items() if footing(new)[name] != value]:
        raise SetupError(f"{path}: {', '.join(changed)}: changing that needs a restart")
