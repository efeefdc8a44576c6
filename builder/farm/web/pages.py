"""Render the pages for people. Jinja escapes everything, and no page has a script."""

import re
import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlsplit

import jinja2
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from builder.errors import BuilderError
from builder.farm import catalogue, status, watchlist
from builder.farm.database import Row, now
from builder.farm.schema import State
from builder.farm.store import FileKind
from builder.farm.web import charts, grid, logs
from builder.farm.web.responses import moved, project_name
from builder.farm.web.site import Site
from builder.records.storage import parse_record
from builder.util.text import format_size, printable

_ROWS = 50


class Install(NamedTuple):
    target: str
    version: str
    pip: str
    apt: str


class Pages:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("builder.farm.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters |= {
            "size": format_size,
            "count": "{:,}".format,
            "duration": duration,
            "ago": _ago,
            "plain": printable,
        }

    def routes(self) -> list[Route]:
        return [
            Route("/", self.home),
            Route("/search", self.search),
            Route("/queue", self.queue),
            Route("/stats", self.stats),
            Route("/project/{project}", lambda r: moved(r, f"{project_name(r)}/")),
            Route("/project/{project}/", self.project),
            Route("/build/{build}", lambda r: moved(r, f"{self._site.build(r).id}/")),
            Route("/build/{build}/", self.build),
        ]

    def render(self, request: Request, name: str, code: int = 200, /, **values: object) -> Response:
        address = self._site.address(request)
        page = self._templates.get_template(f"{name}.html").render(
            {"query": "", "page": name, "address": address, "root": urlsplit(address).path} | values
        )
        return HTMLResponse(page, code)

    def home(self, request: Request) -> Response:
        with self._site.database.read() as connection:
            builds = catalogue.recent_builds(connection, 15)
        totals = self._site.totals()
        pip_lines = {target: self._pip_line(request, target, "NAME") for target in totals.targets}
        return self.render(request, "home", builds=builds, totals=totals, pip_lines=pip_lines)

    def search(self, request: Request) -> Response:
        query = printable(request.query_params.get("q", "")).strip()[:200]
        with self._site.database.read() as connection:
            found = catalogue.search(connection, re.sub(r"[-_.\s]+", "-", query.lower()), _ROWS + 1)
        more = len(found) > _ROWS
        return self.render(request, "search", query=query, projects=found[:_ROWS], more=more)

    def project(self, request: Request) -> Response:
        name = project_name(request)
        if name != request.path_params["project"]:
            return moved(request, f"../{name}/")
        number = _number(request, "page") or 1
        with self._site.database.read() as connection:
            if (project := catalogue.find_project(connection, name)) is None:
                raise HTTPException(404, f"This farm does not know {name}.")
            releases = catalogue.releases_of(connection, name)
            shown = releases[(number - 1) * _ROWS : number * _ROWS]
            cells = grid.cells(connection, shown)
            best = grid.best_files(connection, name, releases)
        return self.render(
            request,
            "project",
            project=project,
            releases=shown,
            targets=sorted({target for _, target in cells}),
            cells=cells,
            states={cell.state for cell in cells.values()},
            installs=[self._install(request, file) for file in best],
            number=number,
            more=len(releases) > number * _ROWS,
        )

    def build(self, request: Request) -> Response:
        build, store = self._site.build(request), self._site.store
        if build.original_id:
            return moved(request, f"../{build.original_id}/")
        with self._site.database.read() as connection:
            files = catalogue.files_of(connection, build.id)
            attempts = catalogue.attempts_of(connection, build.job_id)
            verdict = connection.execute(catalogue.verdict_query(build.id)).first()
        record, lines, more, unreadable = None, list[logs.Line](), False, False
        try:
            if build.record_sha256:
                record = parse_record(
                    store.read(FileKind.RECORDS, build.record_sha256), "the record"
                )
            if build.log_sha256:
                log = store.open_log(build.log_sha256)
                lines, more = logs.read_window(log, _number(request, "from"))
        except (BuilderError, OSError, EOFError):
            unreadable = True
        listed = [file for file in files if file.withdrawn is None and not file.removed]
        return self.render(
            request,
            "build",
            build=build,
            record=record,
            files=files,
            install=self._install(request, listed[0]) if listed else None,
            attempts=attempts,
            verdict=verdict,
            lines=lines,
            more=more,
            window=logs.WINDOW,
            unreadable=unreadable,
        )

    def queue(self, request: Request) -> Response:
        with self._site.database.read() as connection:
            queued = status.jobs_in(connection, State.QUEUED, limit=_ROWS + 1)
            values: Mapping[str, object] = {
                "workers": status.workers(connection),
                "running": status.jobs_in(connection, State.RUNNING, limit=None),
                "queued": queued[:_ROWS],
                "more": len(queued) > _ROWS,
                "problems": watchlist.failing(connection, _ROWS),
            }
        return self.render(request, "queue", totals=self._site.totals(), **values)

    def stats(self, request: Request) -> Response:
        span = request.query_params.get("span", "day")
        if span not in charts.SPANS:
            raise HTTPException(404, f"The spans are {', '.join(charts.SPANS)}.")
        with self._site.database.read() as connection:
            data = charts.charts(connection, span)
        totals = self._site.totals()
        return self.render(
            request, "stats", span=span, spans=charts.SPANS, charts=data, totals=totals
        )

    def _install(self, request: Request, file: Row) -> Install:
        pip = self._pip_line(request, file.target, f"{file.project}=={file.version}")
        apt = ["sudo", "apt", "install", *file.apt_dependencies] if file.apt_dependencies else []
        return Install(file.target, file.version, pip, shlex.join(apt))

    def _pip_line(self, request: Request, target: str, spec: str) -> str:
        index = urlsplit(f"{self._site.address(request)}/{target}/simple/")
        # pip ignores an index on plain HTTP unless it is told to trust it.
        is_trusted = index.scheme == "https" or index.hostname in ("localhost", "127.0.0.1", "::1")
        trust = [] if is_trusted else ["--trusted-host", index.netloc]
        return shlex.join(["pip", "install", "--extra-index-url", index.geturl(), *trust, spec])


def _number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name, "")
    return max(1, int(text)) if re.fullmatch(r"[0-9]{1,9}", text) else None


def duration(seconds: float) -> str:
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
    return f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"
