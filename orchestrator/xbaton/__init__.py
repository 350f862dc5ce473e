"""Profile every host of a distributed ML job at one instant, onto one true timeline."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xbaton._options.loading import OptionsError, load_options
    from xbaton._options.models import ProfileOptions, RemoteProfilerSessionManagerOptions

__all__ = ["OptionsError", "ProfileOptions", "RemoteProfilerSessionManagerOptions", "load_options"]

# Loaded on first use: the agent starts through this package too, and must not pay for pydantic.
_HOMES = {
    "OptionsError": "xbaton._options.loading",
    "ProfileOptions": "xbaton._options.models",
    "RemoteProfilerSessionManagerOptions": "xbaton._options.models",
    "load_options": "xbaton._options.loading",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
