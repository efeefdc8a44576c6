"""Runs common modules of the standard library once for all forks, and hides each until imported.

A module that was left in sight would cover for a package's missing `import`. So an import brings
back only what it would have loaded: the module, and those that it imported itself.
"""

from __future__ import annotations

import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, ModuleType
    from typing import Any

COMMON = (
    *("typing", "dataclasses", "pathlib", "datetime", "logging", "json", "subprocess", "tempfile"),
    *(
        "decimal",
        "socket",
        "importlib.metadata",
        "importlib.resources",
        "asyncio",
        "urllib.request",
    ),
)
"""The commonest come first."""


def preload(names: tuple[str, ...]) -> None:
    before, usual = set(sys.modules), builtins.__import__
    imports: dict[str, list[tuple[Any, ...]]] = {}

    def recording(*arguments: Any, **keywords: Any) -> ModuleType:
        module = usual(*arguments, **keywords)
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "_load_unlocked":
            frame = frame.f_back
        if frame:  # The module that is being loaded, whether it is Python or C.
            imports.setdefault(frame.f_locals["spec"].name, []).append((arguments, keywords))
        return module

    builtins.__import__ = recording
    for name in names:
        usual(name)
    builtins.__import__ = usual
    loaded = {name: module for name, module in sys.modules.items() if name not in before}
    sys.meta_path.insert(0, _Hidden(loaded, imports))


class _Hidden:
    """Takes modules out of sight, and is their finder and loader."""

    def __init__(self, loaded: dict[str, Any], imports: dict[str, list[Any]]) -> None:
        self._imports = imports
        self._modules: dict[str, Any] = {}
        self._aliases: dict[str, dict[str, Any]] = {}
        for name, module in loaded.items():
            parent, _, child = name.rpartition(".")
            if getattr(getattr(module, "__spec__", None), "name", None) != name:
                self._aliases.setdefault(parent, {})[name] = module
                continue
            self._modules[name] = module
            if parent and vars(sys.modules[parent]).get(child) is module:
                delattr(sys.modules[parent], child)
        self._specs = {name: module.__spec__ for name, module in self._modules.items()}
        for name in loaded:
            del sys.modules[name]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._modules:
            return None
        spec = type(self._specs[name])(name, self)
        vars(spec).update(vars(self._specs[name]), loader=self)
        return spec

    def create_module(self, spec: Any) -> Any:
        return self._modules.pop(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__spec__.name  # type: ignore[union-attr]
        module.__spec__ = self._specs[name]
        sys.modules.update(self._aliases.get(name, {}))
        for arguments, keywords in self._imports.get(name, ()):
            __import__(*arguments, **keywords)
