"""Give the routes the catalogue, the store, the farm's address and its figures."""

import logging
import re
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa
from starlette.exceptions import HTTPException
from starlette.requests import Request

from builder.errors import BuilderError
from builder.farm.config import FarmConfig
from builder.farm.db import catalogue, failures, status
from builder.farm.db.database import Database, Row, now
from builder.farm.store.files import Store
from builder.farm.web import search
from builder.farm.web.old_secrets import WITHHELD, is_withheld
from builder.farm.web.responses import Memo

log = logging.getLogger(__name__)

T = TypeVar("T")

# Up to this many jobs and attempts, counting for each request takes a few tens of milliseconds.
_SMALL = 10_000
_SHORTEST_PAUSE = 5


class Figures(NamedTuple):
    """Hold the farm's totals and its groups of failures, as they were at one time."""

    totals: status.Totals
    groups: Mapping[str, Sequence[failures.Group]]
    """For each target, and under the empty name for all of them."""
    counted: datetime


class Site:
    """Hold what the routes share. Thread-safe."""

    def __init__(self, config: FarmConfig, database: Database, store: Store) -> None:
        self.database, self.store = database, store
        self._public_url = config.public_url
        self._samplers = Memo[_Sampler[Any]]()
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()

    def address(self, request: Request) -> str:
        """Return the farm's URL as its users know it, without the last slash."""
        return (self._public_url or str(request.base_url)).rstrip("/")

    def figures(self) -> Figures:
        return self.survey("figures", _count)

    def project_names(self) -> Sequence[str]:
        return self.survey("names", search.all_names)

    def survey(self, key: Hashable, query: Callable[[sa.Connection], T]) -> T:
        """Answer a query that reads whole tables. A large farm gives a recent answer."""
        with self.database.read() as connection:
            if catalogue.rough_size(connection) <= _SMALL:
                return query(connection)
        sampler: _Sampler[T] = self._samplers.get(
            key, None, lambda: _Sampler(self.database, query, self._closed)
        )
        return sampler.value

    def public_build(self, request: Request) -> Row:
        """Find a build whose files may be sent."""
        if is_withheld(self.store, build := self.build(request)):
            raise HTTPException(403, WITHHELD)
        return build

    def build(self, request: Request) -> Row:
        if number := re.fullmatch(r"[0-9]{1,18}", request.path_params["build"]):
            with self.database.read() as connection:
                if build := catalogue.find_build(connection, int(number[0])):
                    return build
        raise HTTPException(404, "This farm has no such build.")


class _Sampler(Generic[T]):
    """Run a query now, and again and again in a thread, for at most a twentieth of the time."""

    def __init__(
        self, database: Database, query: Callable[[sa.Connection], T], stop: threading.Event
    ) -> None:
        self._database, self._query, self._stop = database, query, stop
        self._sample()
        threading.Thread(target=self._repeat, daemon=True).start()

    def _sample(self) -> None:
        started = time.monotonic()
        with self._database.read() as connection:
            self.value = self._query(connection)
        self._pause = max(_SHORTEST_PAUSE, 19 * (time.monotonic() - started))

    def _repeat(self) -> None:
        while not self._stop.wait(self._pause):
            try:
                self._sample()
            except BuilderError as error:
                log.warning("%s", error.message)


def _count(connection: sa.Connection) -> Figures:
    counted, totals, groups = now(), status.totals(connection), failures.groups(connection)
    by_target = {target: failures.largest_first(groups, target) for target in totals.targets}
    return Figures(totals, {"": groups, **by_target}, counted)
