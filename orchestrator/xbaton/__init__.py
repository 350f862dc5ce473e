"""Profile every host of a distributed ML job at one instant, onto one true timeline."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xbaton._client.asynchronous import AsyncClient, AsyncSession
    from xbaton._client.blocking import Client, Session
    from xbaton._client.http import CoordinatorError
    from xbaton._model.options.loading import OptionsError, load_options
    from xbaton._model.options.models import ProfileOptions, RemoteProfilerSessionManagerOptions

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "Client",
    "CoordinatorError",
    "OptionsError",
    "ProfileOptions",
    "RemoteProfilerSessionManagerOptions",
    "Session",
    "load_options",
]

# Loaded on first use: agents and jobs import this package too, and must not pay for pydantic.
_HOMES = {
    "AsyncClient": "_client.asynchronous",
    "AsyncSession": "_client.asynchronous",
    "Client": "_client.blocking",
    "CoordinatorError": "_client.http",
    "OptionsError": "_model.options.loading",
    "ProfileOptions": "_model.options.models",
    "RemoteProfilerSessionManagerOptions": "_model.options.models",
    "Session": "_client.blocking",
    "load_options": "_model.options.loading",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
