"""Locks that only save work: of two runs that want one wheel, one builds it."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from builder.cache.store import Cache


class BuildLocks:
    """Holds the locks of one thread, which may want another while it has some.

    Each is a locked file, which names its holder's process and the lock that it is waiting for.
    Where those lead back to the waiter, or to a suspended process, the waiter goes on without.
    """

    def __init__(self, cache: Cache) -> None:
        self._folder = cache.folder / "locks"
        self._held: dict[str, BinaryIO] = {}

    @contextmanager
    def take(self, name: str, waiting: Callable[[], None]) -> Iterator[None]:
        """Wait for a lock. `waiting` is called ten times a second meanwhile, and may raise."""
        path = self._folder / name
        if not (file := _try_lock(path) or self._wait_for(name, waiting)):
            yield
            return
        with file:
            self._held[name] = file
            try:
                self._announce("")
                yield
            finally:
                del self._held[name]
                path.unlink(missing_ok=True)

    def _wait_for(self, name: str, waiting: Callable[[], None]) -> BinaryIO | None:
        self._announce(name)
        try:
            while not self._is_hopeless(name):
                waiting()
                time.sleep(0.1)
                if file := _try_lock(self._folder / name):
                    return file
            return None
        finally:
            self._announce("")

    def _announce(self, wanted: str) -> None:
        for file in self._held.values():
            file.truncate(0)
            file.write(f"{os.getpid()} {wanted}".encode())

    def _is_hopeless(self, name: str) -> bool:
        seen = set()
        with suppress(OSError, ValueError):
            while name and name not in seen and name not in self._held:
                seen.add(name)
                holder, name = (self._folder / Path(name).name).read_text().split(" ")
                if _is_suspended(int(holder)):
                    return True
        return name in self._held


def _is_suspended(pid: int) -> bool:
    with suppress(OSError):
        return b"\nState:\tT" in Path(f"/proc/{pid}/status").read_bytes()
    return False


def _try_lock(path: Path) -> BinaryIO | None:
    file = path.open("ab", 0)
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its last holder may have removed it since we opened it.
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
    file.close()
    return None
