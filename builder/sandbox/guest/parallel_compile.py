"""Lets setuptools compile the files of one extension side by side. The link order stays.

It does so only where none of the package's code takes part: with setuptools' own methods, the
system's compiler, and an object file for each source.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_COMMAND = "distutils.command.build_ext"
_STOCK = ("distutils.", "setuptools.")
_SOURCES = (".c", ".cc", ".cpp", ".cxx")
_COMPILERS = ("cc", "c++", "gcc", "g++")
# These run the package's programs, or share a file between compilations.
_SERIAL_FLAGS = (
    *("@", "-B", "-fplugin", "-specs", "-wrapper"),
    *("-MF", "-Wp,-M", "-fmodule", "-save-temps"),
)
_PATH_AT_START = os.environ.get("PATH")


def install(jobs: int) -> None:
    if jobs > 1:
        sys.meta_path.insert(0, _WhenImported(jobs))


class _WhenImported:
    """Waits for setuptools, which must not be imported before the backend would."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _COMMAND:
            return None
        from importlib import import_module
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if not spec:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            _compile_side_by_side(import_module("distutils.ccompiler").CCompiler, self._jobs)

        spec.loader.exec_module = exec_module
        return spec


def _compile_side_by_side(compiler: Any, jobs: int) -> None:
    import copy
    import threading

    compile_all, slots = compiler.compile, threading.Semaphore(jobs)
    if not _are_stock(compile_all):
        return

    def compile(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if not (_are_stock(self._compile, self.spawn) and _is_the_systems(self)):
            return compile_all(self, *arguments, **keywords)
        # On a copy, because the package may be building other extensions with the same compiler.
        collector, files = copy.copy(self), []
        collector._compile = lambda *file: files.append(file)
        objects = compile_all(collector, *arguments, **keywords)
        waiting = list(enumerate(files))[::-1]
        errors: dict[int, BaseException] = {}

        def work() -> None:
            while not errors:
                try:
                    number, file = waiting.pop()
                except IndexError:
                    return
                try:
                    with slots:
                        self._compile(*file)
                except BaseException as error:
                    errors[number] = error

        count = min(jobs, len(files)) if _are_independent(files, objects) else 1
        helpers = [threading.Thread(target=work) for _ in range(count - 1)]
        for thread in helpers:
            thread.start()
        work()
        for thread in helpers:
            thread.join()
        if errors:
            raise errors[min(errors)]
        return objects

    compiler.compile = compile


def _are_stock(*methods: Any) -> bool:
    """Say whether these are setuptools' own. A replaced one may count on one thing at a time."""
    codes = [getattr(getattr(method, "__func__", method), "__globals__", {}) for method in methods]
    return all(code.get("__name__", "").startswith(_STOCK) for code in codes)


def _is_the_systems(compiler: Any) -> bool:
    """Say whether the compiler's commands are GCC's, and not a script of the package."""
    from shutil import which

    commands = [getattr(compiler, name, None) for name in ("compiler_so", "compiler_so_cxx")]
    return any(commands) and all(
        "/" not in command[0]
        and command[0].rpartition("-")[2] in _COMPILERS
        and which(command[0]) == which(command[0], path=_PATH_AT_START)
        and not any(word.startswith(_SERIAL_FLAGS) for word in command)
        for command in filter(None, commands)
    )


def _are_independent(files: list[Any], objects: list[str]) -> bool:
    """Say whether no compilation writes a file that another writes or reads."""
    flags = [str(flag) for file in files for flag in (*file[3], *file[4])]
    return (
        len({os.path.normpath(path) for path in objects}) == len(objects)
        and all(file[2] in _SOURCES for file in files)
        and not any(flag.startswith(_SERIAL_FLAGS) for flag in flags)
    )
