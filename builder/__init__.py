"""Reproducible wheels for ARM boards. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING

from builder.version import __version__

if TYPE_CHECKING:
    from builder.api import Result, build, verify
    from builder.errors import BuilderError, Cause
    from builder.records.model import Record
    from builder.settings import Settings

__all__ = [
    "BuilderError",
    "Cause",
    "Record",
    "Result",
    "Settings",
    "__version__",
    "build",
    "verify",
]

_HOMES = {
    "BuilderError": "errors",
    "Cause": "errors",
    "Record": "records.model",
    "Result": "api",
    "Settings": "settings",
    "build": "api",
    "verify": "api",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `builder --help` pays for none of them.
    if name not in _HOMES:
        raise AttributeError(f"module 'builder' has no attribute {name!r}")
    return getattr(import_module(f"builder.{_HOMES[name]}"), name)
