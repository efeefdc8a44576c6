"""Serve the pages that show an operator what is waiting, what is wrong, and why."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from builder.errors import Cause
from builder.farm.db import catalogue, status, trees
from builder.farm.db.database import Row
from builder.farm.db.failures import GROUP_ID
from builder.farm.db.schema import Kind, Outcome, Rebuild, State
from builder.farm.intake import watchlist
from builder.farm.web import charts, joblist
from builder.farm.web.render import ROWS, Paging, render
from builder.farm.web.site import Site

_GROUPS = 10
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


def routes(site: Site) -> list[Route]:
    pages = {"/jobs": _jobs, "/queue": _queue, "/stats": _stats}
    return [Route(path, partial(page, site)) for path, page in pages.items()]


def _jobs(site: Site, request: Request) -> Response:
    """List jobs or, as `wheel` or `span` asks, their wheels or their attempts."""
    with site.database.read() as connection:
        targets = list(catalogue.target_serials(connection))
    target, cause = _choice(request, "target", targets), _choice(request, "cause", list(Cause))
    wheel = _choice(request, "wheel", ["listed", joblist.WARNED, *Rebuild])
    span = _choice(request, "span", charts.SPANS)
    outcome = _choice(request, "outcome", [Outcome.BUILT, Outcome.FAILED])
    kind = Kind(_choice(request, "kind", list(Kind)) or Kind.BUILD)
    states = _choices(request, "state", list(State))
    if (group := request.query_params.get("group", "")) and not GROUP_ID.fullmatch(group):
        raise HTTPException(400, "That is not the ID of a group of failures.")
    states = [State.FAILED] if group else states
    window = joblist.Window([target] if target else targets, ROWS + 1, _position(request))
    with site.database.read() as connection:
        if wheel:
            view, rows = (
                "wheels",
                joblist.list_wheels(connection, window, wheel.removeprefix("listed")),
            )
        elif span:
            view = "attempts"
            rows = joblist.list_attempts(connection, window, charts.start(span), outcome, cause)
        else:
            view, rows = "jobs", joblist.list_jobs(connection, window, kind, states, cause, group)
    figures = site.figures()
    has_failures = view == "jobs" and kind == Kind.BUILD and State.FAILED in (states or list(State))
    groups = figures.groups.get(target, ()) if has_failures and not window.after else ()
    if cause or group:
        groups = [each for each in groups if cause in ("", each.cause) and group in ("", each.id)]
    return render(
        site,
        request,
        "jobs",
        view=view,
        rows=rows[:ROWS],
        after=_spelled(rows[ROWS - 1]) if len(rows) > ROWS else None,
        is_first=window.after is None,
        groups=Paging.of(request, "groups", _GROUPS).cut(groups),
        figures=figures,
        targets=targets,
        causes=list(Cause),
        chosen={"states": states, "target": target, "cause": cause, "group": group, "kind": kind}
        | {"wheel": wheel, "span": span, "outcome": outcome},
    )


def _queue(site: Site, request: Request) -> Response:
    paging = Paging.of(request)
    with site.database.read() as connection:
        targets = list(catalogue.target_serials(connection))
        apps = Paging.of(request, "applications", 20).read(connection, trees.named_query())
        values = {
            "applications": apps._replace(rows=trees.readiness(connection, apps.rows)),
            "workers": status.workers(connection),
            "running": status.running_jobs(connection),
            "queued": paging.page(
                joblist.list_queue(connection, targets, paging.offset, paging.limit)
            ),
            "watches": Paging.of(request, "watches").read(connection, watchlist.failing_query()),
            "watched": Paging.of(request, "watched").read(connection, watchlist.named_query()),
        }
    return render(site, request, "queue", figures=site.figures(), **values)


def _stats(site: Site, request: Request) -> Response:
    span = request.query_params.get("span", "day")
    if span not in charts.SPANS:
        raise HTTPException(404, f"The spans are {', '.join(charts.SPANS)}.")
    data = site.survey(span, partial(charts.charts, span=span))
    return render(
        site, request, "stats", span=span, spans=charts.SPANS, charts=data, figures=site.figures()
    )


def _choices(request: Request, parameter: str, known: Collection[str]) -> list[str]:
    given = list(dict.fromkeys(filter(None, request.query_params.getlist(parameter))))
    if not set(given) <= set(known):
        choices = f"Choose from: {', '.join(known)}." if known else "It has none yet."
        raise HTTPException(400, f"This farm has no such {parameter}. {choices}")
    return given


def _choice(request: Request, parameter: str, known: Collection[str]) -> str:
    return next(iter(_choices(request, parameter, known)), "")


def _position(request: Request) -> joblist.Position | None:
    if match := re.fullmatch(r"([0-9]{1,17})-([0-9]{1,18})", request.query_params.get("after", "")):
        return joblist.Position(_EPOCH + int(match[1]) * _MICROSECOND, int(match[2]))
    return None


def _spelled(row: Row) -> str:
    return f"{(row.moment - _EPOCH) // _MICROSECOND}-{row.id}"
