"""Locks that only save work: of two runs that want one wheel, one builds it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from builder.cache.store import Cache
from builder.util.locks import refusals, suspended_holder


class BuildLocks:
    """Holds the locks of one thread, which may want another while it has some.

    Each depth has locks of its own, so a thread waits only for one that is deeper, and never for
    itself. The price is that a wheel which is wanted at two depths at once is built twice.
    """

    def __init__(self, cache: Cache) -> None:
        self._folder = cache.folder / "locks"
        self._depth = 0

    @contextmanager
    def take(self, name: str, waiting: Callable[[], None]) -> Iterator[None]:
        """Wait for a lock, unless its holder is suspended. `waiting` is called often meanwhile."""
        path = self._folder / f"{name}-{self._depth}"
        with path.open("ab") as file:
            for _ in refusals(file):
                if suspended_holder(file):
                    break
                waiting()
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                # If the build has failed, a waiter and a newcomer may now both try it.
                path.unlink(missing_ok=True)
