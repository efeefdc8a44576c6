"""Give the routes the catalogue, the store and the farm's address."""

import re
import time

from starlette.exceptions import HTTPException
from starlette.requests import Request

from builder.farm import catalogue, status
from builder.farm.config import FarmConfig
from builder.farm.database import Database, Row
from builder.farm.store import Store
from builder.farm.web.responses import Memo


class Site:
    def __init__(self, config: FarmConfig, database: Database, store: Store) -> None:
        self.database, self.store = database, store
        self._public_url = config.public_url
        self._totals = Memo[status.Totals]()
        self._totals_version = 0
        self._totals_expire = 0.0

    def address(self, request: Request) -> str:
        """Return the farm's URL as its users know it, without the last slash."""
        return (self._public_url or str(request.base_url)).rstrip("/")

    def totals(self) -> status.Totals:
        def count() -> status.Totals:
            started = time.monotonic()
            self._totals_expire = started + 60
            with self.database.read() as connection:
                totals = status.totals(connection)
            # Fresh on a small farm; on a large one, counting takes at most a twentieth of the time.
            self._totals_expire = started + 20 * (time.monotonic() - started)
            return totals

        if time.monotonic() > self._totals_expire:
            self._totals_version += 1
        return self._totals.get("totals", self._totals_version, count)

    def build(self, request: Request) -> Row:
        if number := re.fullmatch(r"[0-9]{1,18}", request.path_params["build"]):
            with self.database.read() as connection:
                if build := catalogue.find_build(connection, int(number[0])):
                    return build
        raise HTTPException(404, "This farm has no such build.")
