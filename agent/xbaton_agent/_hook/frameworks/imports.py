"""Acting when the job imports a module, without importing it ourselves."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class ImportWatcher:
    """An import finder that asks the others, and runs a module's action once it has loaded."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions
        self._finding: set[str] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in list(self._actions):
            if module := sys.modules.get(name):
                self._actions.pop(name)(module)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._actions or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _NotifyingLoader(spec.loader, self._act)  # type: ignore[arg-type,assignment]
        return spec

    def _act(self, module: ModuleType) -> None:
        if action := self._actions.pop(module.__name__, None):
            action(module)


class _NotifyingLoader:
    def __init__(self, loader: Loader, on_loaded: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._on_loaded = on_loaded

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._on_loaded(module)
