"""Locks that only save work: of two runs that want one wheel, one builds it."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from builder.cache.store import Cache
from builder.util.locks import refusals, suspended_holder


class BuildLocks:
    """Holds the locks of one thread, which may want another while it has some.

    A thread that waits lets go of its other locks, so threads cannot wait in a circle. The price
    is that another may start one of those builds meanwhile.
    """

    def __init__(self, cache: Cache) -> None:
        self._folder = cache.folder / "locks"
        self._held: list[BinaryIO] = []

    @contextmanager
    def take(self, name: str, waiting: Callable[[], None]) -> Iterator[None]:
        """Wait for a lock, unless its holder is suspended. `waiting` is called often meanwhile."""
        with (self._folder / name).open("ab") as file:
            for _ in refusals(file):
                if suspended_holder(file):
                    break
                self._set_held(fcntl.LOCK_UN)
                waiting()
            self._set_held(fcntl.LOCK_EX)
            self._held.append(file)
            try:
                yield
            finally:
                self._held.remove(file)
                (self._folder / name).unlink(missing_ok=True)

    def _set_held(self, operation: int) -> None:
        for file in self._held:
            with suppress(BlockingIOError):
                fcntl.flock(file, operation | fcntl.LOCK_NB)
