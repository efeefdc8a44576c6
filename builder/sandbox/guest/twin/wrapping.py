"""Ways to come between a build and the interpreter's built-in functions."""

from __future__ import annotations

import _imp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Wrapped:
    """Stands in for a built-in function, and like one stays unbound when a class stores it."""

    def __init__(self, builtin: Any, call: Callable[..., Any]) -> None:
        self._builtin, self._call = builtin, call
        self.__doc__, self.__module__ = builtin.__doc__, builtin.__module__

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._call(self._builtin, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._builtin, name)

    def __repr__(self) -> str:
        return repr(self._builtin)

    def __reduce__(self) -> str:
        return str(self._builtin.__name__)


def wrap(module: Any, names: str, call: Callable[..., Any]) -> None:
    """Have each of a module's functions go through `call`, which gets the original first."""
    for name in names.split():
        setattr(module, name, Wrapped(getattr(module, name), call))


def after_import(name: str, adjust: Callable[[Any], None]) -> None:
    """Call `adjust` with a compiled module each time that it is loaded."""

    def execute_and_adjust(execute: Any, module: Any) -> Any:
        result = execute(module)
        if getattr(module, "__name__", "") == name:
            adjust(module)
        return result

    wrap(_imp, "exec_builtin exec_dynamic", execute_and_adjust)
