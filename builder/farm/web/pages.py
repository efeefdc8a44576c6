"""Serve the pages that lead a board's owner from a name to an install."""

import re
import shlex
from functools import partial
from urllib.parse import urlencode

from packaging.specifiers import SpecifierSet
from packaging.utils import is_normalized_name
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from builder.farm.db import catalogue, trees
from builder.farm.web import grid, install, search
from builder.farm.web.boards import better_targets
from builder.farm.web.render import Paging, render
from builder.farm.web.responses import moved, project_name
from builder.farm.web.site import Site
from builder.util.text import printable

_APPLICATIONS_FOUND = 20


def routes(site: Site) -> list[Route]:
    return [
        Route("/", partial(_home, site)),
        Route("/targets", partial(_targets, site)),
        Route("/search", partial(_search, site)),
        Route("/project/{project}", lambda request: moved(request, f"{project_name(request)}/")),
        Route("/project/{project}/", partial(_project, site)),
        Route("/application/{key}", partial(_application, site)),
    ]


def _home(site: Site, request: Request) -> Response:
    with site.database.read() as connection:
        builds = catalogue.recent_builds(connection, 15)
    figures, address = site.figures(), site.address(request)
    lines = {target: install.any_project(address, target) for target in figures.totals.targets}
    return render(site, request, "home", builds=builds, figures=figures, commands=lines)


def _targets(site: Site, request: Request) -> Response:
    with site.database.read() as connection:
        names = list(catalogue.target_serials(connection))
    return render(
        site,
        request,
        "targets",
        targets=names,
        better=better_targets(names),
        address=site.address(request),
    )


def _search(site: Site, request: Request) -> Response:
    text = _typed(request, "q")
    query = search.parse_query(text)
    with site.database.read() as connection:
        readings = (
            each for each in search.readings(query) if catalogue.find_project(connection, each.name)
        )
        known = next(readings, None)
        query, is_known = known or query, known is not None
    if is_known and query.versions:
        return RedirectResponse(f"project/{query.name}/{_wanting(query.versions)}", 302)
    return _results(site, request, text, query, is_known=is_known)


def _results(
    site: Site, request: Request, text: str, query: search.Query, *, is_known: bool, code: int = 200
) -> Response:
    paging, is_missing = Paging.of(request), bool(query.name) and not is_known
    names = site.project_names() if is_missing and paging.number == 1 else ()
    with site.database.read() as connection:
        found = paging.page(search.containing(connection, query.name, paging.offset, paging.limit))
        similar = search.similar(connection, query.name, names)
        is_first = query.name and paging.number == 1
        named = trees.containing(connection, query.name, _APPLICATIONS_FOUND) if is_first else ()
        applications = trees.readiness(connection, named)
    return render(
        site,
        request,
        "search",
        code,
        query=text,
        name=query.name,
        found=found,
        applications=applications,
        similar=[project for project in similar if query.name not in project.name],
        wanting=_wanting(query.versions),
        spec=_quoted(query)
        if is_missing and is_normalized_name(query.name) and not applications
        else None,
    )


def _project(site: Site, request: Request) -> Response:
    name = project_name(request)
    if name != request.path_params["project"]:
        return moved(request, f"../{name}/")
    query = search.Query(name, search.parse_versions(_typed(request, "version")))
    with site.database.read() as connection:
        project = catalogue.find_project(connection, name)
        releases = catalogue.releases_of(connection, name)
        if query.versions:
            releases = [r for r in releases if query.versions.contains(r.version, prereleases=True)]
        shown = Paging.of(request).cut(releases)
        cells = grid.cells(connection, shown.rows)
        installs = [
            (offer, install.of_release(connection, site.address(request), offer))
            for offer in install.best_offers(connection, name, query.versions)
        ]
        newest = releases[0] if releases else None
        unbuilt = catalogue.jobs_of(connection, newest.id) if newest and not installs else []
    if project is None:
        return _results(site, request, name, query, is_known=False, code=404)
    return render(
        site,
        request,
        "project",
        project=project,
        versions=str(query.versions),
        spec=_quoted(query),
        releases=shown,
        targets=sorted({target for _, target in cells}),
        cells=cells,
        states={entry.state for cell in cells.values() for entry in cell},
        installs=installs,
        newest=newest,
        unbuilt=unbuilt,
    )


def _application(site: Site, request: Request) -> Response:
    key = request.path_params["key"]
    with site.database.read() as connection:
        if not (re.fullmatch("[0-9a-f]+", key) and (row := trees.find(connection, key))):
            raise HTTPException(404, "This farm has no such application.")
        (readiness,) = trees.readiness(connection, [row])
        how = install.of_application(connection, site.address(request), row)
    return render(site, request, "application", row=row, application=readiness, install=how)


def _typed(request: Request, parameter: str) -> str:
    return printable(request.query_params.get(parameter, "")).strip()[:1000]


def _wanting(versions: SpecifierSet) -> str:
    return f"?{urlencode({'version': versions})}" if versions else ""


def _quoted(query: search.Query) -> str:
    return shlex.quote(f"{query.name}{query.versions}")
