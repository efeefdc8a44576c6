"""Render the pages for people. Jinja escapes everything, and no page has a script."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import jinja2
import sqlalchemy as sa
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from builder.farm.db.database import Select, now
from builder.farm.intake.watchlist import describe_rule
from builder.farm.web.boards import describe_target
from builder.farm.web.install import remedy
from builder.farm.web.site import Site
from builder.util.text import format_size, printable
from builder.util.url_secrets import HIDDEN

ROWS = 50


class Paging(NamedTuple):
    """Say which page of a list is asked for, and by which parameter of the address."""

    parameter: str
    number: int
    size: int

    @classmethod
    def of(cls, request: Request, parameter: str = "page", size: int = ROWS) -> "Paging":
        return cls(parameter, number_in(request, parameter) or 1, size)

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size

    @property
    def limit(self) -> int:
        """Give the number of rows to read: one more than is shown tells that a page follows."""
        return self.size + 1

    def page(self, rows: Sequence[Any]) -> "RowPage":
        """Make the page from the rows that start at `offset`."""
        return RowPage(rows[: self.size], len(rows) > self.size, self.parameter, self.number)

    def cut(self, whole: Sequence[Any]) -> "RowPage":
        return self.page(whole[self.offset : self.offset + self.limit])

    def read(self, connection: sa.Connection, query: Select) -> "RowPage":
        return self.page(connection.execute(query.offset(self.offset).limit(self.limit)).all())


class RowPage(NamedTuple):
    """Hold one page of a list, for the template macro `pager`."""

    rows: Sequence[Any]
    more: bool
    parameter: str
    number: int


def render(
    site: Site, request: Request, name: str, code: int = 200, /, **values: object
) -> Response:
    root = urlsplit(site.address(request)).path

    def here(**changes: object) -> str:
        """Link to this page with other parameters. An empty value removes one."""
        kept = [item for item in request.query_params.multi_items() if item[0] not in changes]
        return f"?{urlencode(kept + [item for item in changes.items() if item[1]])}"

    def jobs(**filters: object) -> str:
        query = urlencode({key: value for key, value in filters.items() if value}, doseq=True)
        return f"{root}/jobs?{query}".rstrip("?")

    common = {"query": "", "page": name, "root": root, "here": here, "jobs": jobs}
    return HTMLResponse(_TEMPLATES.get_template(f"{name}.html").render(common | values), code)


def number_in(request: Request, name: str) -> int | None:
    text = request.query_params.get(name, "")
    return max(1, int(text)) if re.fullmatch(r"[0-9]{1,9}", text) else None


def _duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    for limit, unit, name in ((120, 1, "s"), (7200, 60, "min"), (172800, 3600, "h")):
        if seconds < limit:
            return f"{seconds / unit:.0f} {name}"
    return f"{seconds / 86400:.0f} days"


def _ago(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    if abs(seconds) < 10:
        return "just now" if seconds >= 0 else "shortly"
    return f"{_duration(seconds)} ago" if seconds > 0 else f"in {_duration(-seconds)}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("builder.farm.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"remedy": remedy, "hidden": HIDDEN}
_TEMPLATES.filters |= {
    "size": format_size,
    "count": "{:,}".format,
    "duration": _duration,
    "ago": _ago,
    "plain": printable,
    "rule": describe_rule,
    "described": describe_target,
}
