"""Say which rank of a distributed ML job hangs or lags, and profile all hosts at once."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xbaton._client.asynchronous import AsyncClient, AsyncSession
    from xbaton._client.blocking import Client, Session
    from xbaton._client.http import CoordinatorError
    from xbaton._library.errors import Error
    from xbaton._library.functions import analyze, capture, diagnose, diff
    from xbaton._library.results import Capture, Diff, Finding, Report
    from xbaton._model.options.loading import OptionsError, load_options
    from xbaton._model.options.models import ProfileOptions, RemoteProfilerSessionManagerOptions

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "Capture",
    "Client",
    "CoordinatorError",
    "Diff",
    "Error",
    "Finding",
    "OptionsError",
    "ProfileOptions",
    "RemoteProfilerSessionManagerOptions",
    "Report",
    "Session",
    "analyze",
    "capture",
    "diagnose",
    "diff",
    "load_options",
]

# Imported on first use: agents and jobs import this package too, and must not pay for pydantic.
_NAMES_BY_MODULE = {
    "_client.asynchronous": ("AsyncClient", "AsyncSession"),
    "_client.blocking": ("Client", "Session"),
    "_client.http": ("CoordinatorError",),
    "_library.errors": ("Error",),
    "_library.functions": ("analyze", "capture", "diagnose", "diff"),
    "_library.results": ("Capture", "Diff", "Finding", "Report"),
    "_model.options.loading": ("OptionsError", "load_options"),
    "_model.options.models": ("ProfileOptions", "RemoteProfilerSessionManagerOptions"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
