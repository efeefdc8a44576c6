"""Imports on the twin: the standard library's compiled modules are its own, and no others load."""

from __future__ import annotations

import _frozen_importlib_external as importers
import _imp
import sys
from _frozen_importlib import ModuleSpec

from .arithmetic import guard_libm
from .fallback import fall_back_to_qemu
from .wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def load_hidden(name: str, own_extensions: dict[str, str]) -> Any:
    """Load one of the twin's compiled modules, and leave no trace in `sys.modules`."""
    spec = ModuleSpec(name, None, origin=own_extensions.get(name))
    module = _imp.create_dynamic(spec) if spec.origin else _imp.create_builtin(spec)
    _imp.exec_dynamic(module)
    sys.modules.pop(name, None)
    return module


def install(ctypes: Any, facts: dict[str, Any]) -> None:
    vars(sys.implementation)["_multiarch"] = facts["multiarch"]
    importers.EXTENSION_SUFFIXES[:] = facts["suffixes"]
    wrap(_imp, "extension_suffixes", lambda _: list(facts["suffixes"]))

    def create_dynamic(create: Any, spec: Any, *rest: Any) -> Any:
        own = facts["own_extensions"].get(spec.name)
        if not (own and spec.origin.startswith(facts["lib_dynload"])) or spec.name == "_ctypes":
            fall_back_to_qemu(f"imports the compiled module {spec.name}")
        try:
            module = create(ModuleSpec(spec.name, spec.loader, origin=own), *rest)
        except ImportError:
            fall_back_to_qemu(f"imports {spec.name}, which does not load on the twin")
        guard_libm(ctypes, facts, spec.name)
        module.__file__ = spec.origin
        return module

    def create_builtin(create: Any, spec: Any) -> Any:
        return fall_back_to_qemu("uses ctypes") if spec.name == "_ctypes" else create(spec)

    wrap(_imp, "create_dynamic", create_dynamic)
    wrap(_imp, "create_builtin", create_builtin)
    _defer_ctypes(facts["stdlib"])
    _find_the_targets_files(facts["compiled_from_source"])


def _defer_ctypes(stdlib: str) -> None:
    """Fall back to QEMU when ctypes is used. Many tools import it only for the sake of Windows."""

    def used(name: str) -> Any:
        if name.startswith("__") and name not in ("__all__", "__version__"):
            raise AttributeError(name)
        fall_back_to_qemu("uses ctypes")

    get_code = importers.SourceFileLoader.get_code

    def get_code_unless_ctypes(self: Any, name: str) -> Any:
        if self.path != f"{stdlib}/ctypes/__init__.py":
            return get_code(self, name)
        if name not in sys.modules:
            used("")
        vars(sys.modules[name]).update(__getattr__=used, __dir__=lambda: used(""))
        return compile("", self.path, "exec")

    importers.SourceFileLoader.get_code = get_code_unless_ctypes  # type: ignore[method-assign,assignment]


def _find_the_targets_files(compiled_from_source: list[str]) -> None:
    compiled, *rest = importers._get_supported_file_loaders()  # type: ignore[attr-defined]
    usual = importers.FileFinder.path_hook(compiled, *rest)
    source_first = importers.FileFinder.path_hook(*rest, compiled)
    packages = [f"/site-packages/{name}/" for name in compiled_from_source]

    def path_hook_for_FileFinder(path: str) -> Any:
        has_source = any(package in f"{path}/" for package in packages)
        return (source_first if has_source else usual)(path)

    sys.path_hooks[-1] = path_hook_for_FileFinder
    sys.path_importer_cache.clear()
