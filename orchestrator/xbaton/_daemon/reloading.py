"""Reloading the configuration when its file, or a secret that it names, changes."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from xbaton._daemon.config.settings import Settings, read_config, secret_files, with_secrets
from xbaton._daemon.context import Context
from xbaton._daemon.wakeup import Wakeup
from xbaton_core.logs import log
from xbaton_core.status import SetupError
from xbaton_core.tasks import in_thread

_POLL_S = 0.5


class Reloader:
    """Polls the files' contents, which notices a swapped symlink and works on any file system."""

    def __init__(self, path: Path, context: Context) -> None:
        self.loaded_ns = context.clock.now_ns()
        self.error: str | None = None
        self._path = path
        self._context = context
        self._watched = [path, *secret_files(context.settings.config, path)]
        self._tried_digest = self._digest()
        self._wakeup = Wakeup()
        self._is_requested = False

    def request(self) -> None:
        self._is_requested = True
        self._wakeup.set()

    async def run(self, on_reload: Callable[[], None]) -> None:
        last = self._tried_digest
        while True:
            await self._wakeup.sleep(_POLL_S)
            seen = await in_thread(self._digest)
            # Half of a file can be a valid file, so a change must stay the same for one poll.
            if self._is_requested or self._tried_digest != seen == last:
                self._is_requested = False
                if settings := await in_thread(self._load):
                    self._context.settings = settings
                    on_reload()
            last = seen

    def _load(self) -> Settings | None:
        self._tried_digest = self._digest()
        try:
            file = read_config(self._path)
            watched = [self._path, *secret_files(file.config, self._path)]
            if watched != self._watched:
                self._watched = watched
                self._tried_digest = self._digest()
                file = read_config(self._path)  # The digest may be of a later version.
            settings = with_secrets(file, self._path)
            _refuse_changes_that_need_restart(self._context.settings, settings, self._path)
        except Exception as error:  # noqa: BLE001  A bad file must not end a running daemon.
            self.error = str(error) if isinstance(error, SetupError) else f"{self._path}: {error!r}"
            log.error("The new configuration is refused; the old one stays.", cause=self.error)
            return None
        self.error, self.loaded_ns = None, self._context.clock.now_ns()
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


def _refuse_changes_that_need_restart(old: Settings, new: Settings, path: Path) -> None:
    def fixed_values(settings: Settings) -> dict[str, object]:
        config = settings.config
        fixed = {name: getattr(config, name) for name in ("listen", "profiler_listen")}
        places = {"data_dir": settings.data_dir, "database": settings.database_url}
        fixed["injector.listen"] = config.injector and config.injector.listen
        return {**fixed, **places, "tls": config.tls is None}

    before, after = fixed_values(old), fixed_values(new)
    if changed := [name for name in before if before[name] != after[name]]:
        raise SetupError(f"{path}: {', '.join(changed)}: changing that needs a restart")
