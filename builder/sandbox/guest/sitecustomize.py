"""Runs at the start of every Python in a root, and hides what differs between hosts and runs."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


class _Builtin:
    """Wraps a function so that, like a built-in one, it stays unbound when a class stores it."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.__name__ = function.__name__

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


_listdir, _scandir, _execve = os.listdir, os.scandir, os.execve
_QEMUS_VARIABLES = {k: os.environ[k] for k in ("QEMU_CPU", "QEMU_UNAME") if k in os.environ}


def listdir(path: Any = None) -> list[Any]:
    return sorted(_listdir(path))


class scandir:
    def __init__(self, path: Any = None) -> None:
        with _scandir(path) as entries:
            self._entries = iter(sorted(entries, key=lambda entry: entry.name))

    def __iter__(self) -> scandir:
        return self

    def __next__(self) -> os.DirEntry[Any]:
        return next(self._entries)

    def __enter__(self) -> scandir:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def uname() -> os.uname_result:
    with open("/etc/uname") as file:
        return os.uname_result(file.read().splitlines())


class _TemporaryNames:
    """Gives the same names on each run, since build folders end up in debug information."""

    count = forks = 0
    lineage: tuple[int, ...] = ()
    """Which fork of which fork this process is. Empty for one that was started afresh."""

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        from binascii import crc32

        self.count += 1
        # multiprocessing starts some workers afresh, with their parent's arguments.
        workers = sys.modules.get("multiprocessing.process")
        who = self.lineage or (workers and workers.current_process()._identity)
        facts = (getattr(sys, "argv", ()), self.count, *(who or ()))
        return f"{crc32(ascii(facts).encode()):08x}"

    def before_fork(self) -> None:
        self.forks += 1

    def after_fork(self) -> None:
        self.lineage, self.forks = (*self.lineage, self.forks), 0


_names = _TemporaryNames()


def _fix_temporary_names(tempfile: Any) -> None:
    exists = tempfile._exists

    def is_taken(path: Any) -> bool:
        # mktemp makes no file, so two runs of one command line would both find a name free.
        try:
            os.mkdir(f"/dev/shm/.mktemp-{hash(path):x}")
        except OSError as error:
            return isinstance(error, FileExistsError) or bool(exists(path))
        return bool(exists(path))

    tempfile._name_sequence, tempfile._exists = _names, is_taken


def _name_failed_urls(request: Any) -> None:
    """Print the URL that could not be opened, which urllib's errors leave out."""
    do_open = request.AbstractHTTPHandler.do_open

    def do_open_and_tell(self: Any, connection: Any, wanted: Any, **options: Any) -> Any:
        try:
            return do_open(self, connection, wanted, **options)
        except OSError:
            print(f"Could not open {wanted.full_url}", file=sys.stderr)
            raise

    request.AbstractHTTPHandler.do_open = do_open_and_tell


def _keep_the_cpu(subprocess: Any) -> None:
    """Pass QEMU's variables to a child that is given an environment of its own, as by SCons."""
    execute = subprocess.Popen._execute_child

    def _execute_child(self: Any, *arguments: Any) -> Any:
        *before, environment = arguments[:7]
        return execute(self, *before, _with_qemus_variables(environment), *arguments[7:])

    subprocess.Popen._execute_child = _execute_child


def _with_qemus_variables(environment: Any) -> Any:
    """Add them even where the parent has cleared `os.environ`, unless it has set them itself."""
    if environment is None:
        if _QEMUS_VARIABLES.keys() <= os.environ.keys():
            return None
        environment = os.environ
    named = set(map(os.fsdecode, environment))
    return {**environment, **{k: v for k, v in _QEMUS_VARIABLES.items() if k not in named}}


def execve(path: Any, argv: Any, env: Any) -> Any:
    return _execve(path, argv, _with_qemus_variables(env))


_AFTER_IMPORT = {
    "subprocess": _keep_the_cpu,
    "tempfile": _fix_temporary_names,
    "urllib.request": _name_failed_urls,
}


class _AfterImport:
    """Adjusts a module if it is ever imported: importing it here would slow every start."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _AFTER_IMPORT:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if not (spec and str(spec.origin).startswith(os.path.dirname(__file__))):
            return None
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            _AFTER_IMPORT[name](module)

        spec.loader.exec_module = exec_module
        return spec


# A build may copy this file into a wheel, with the rest of the library. On a board it does nothing.
if __name__ == "sitecustomize" and os.path.exists("/etc/uname"):
    if sys.pycache_prefix == "/.twin/start" and not os.path.islink("/dev/shm/.emulate"):
        # The twin has not found its first code, and would give the host's answers.
        os.symlink("every program\tPython was given another standard library", "/dev/shm/.emulate")
    vars(os).update(listdir=_Builtin(listdir), scandir=scandir)
    vars(os).update(uname=_Builtin(uname), execve=_Builtin(execve))
    os.supports_fd.update((os.listdir, os.scandir, os.execve))
    os.register_at_fork(before=_names.before_fork, after_in_child=_names.after_fork)
    sys.meta_path.insert(0, _AfterImport())
