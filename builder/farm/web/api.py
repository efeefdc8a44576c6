"""Serve piwheels' JSON, logs, records, metrics and the health check."""

from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from builder.farm.db.schema import identity
from builder.farm.store.files import FileKind, check_identity
from builder.farm.web.metrics import metrics
from builder.farm.web.piwheels import project_json
from builder.farm.web.responses import conditional
from builder.farm.web.site import Site


def routes(site: Site) -> list[Route]:
    endpoints = {
        "/healthz": _health,
        "/metrics": metrics,
        "/project/{project}/json": project_json,
        "/project/{project}/json/": project_json,
        "/{target}/project/{project}/json": project_json,
        "/build/{build}/log.txt": _log,
        "/build/{build}/record.json": _record,
    }
    return [Route(path, partial(endpoint, site)) for path, endpoint in endpoints.items()]


def _health(site: Site, request: Request) -> Response:
    with site.database.read() as connection:
        farm = connection.execute(identity.select()).one()
    check_identity(farm, site.store)
    return JSONResponse({"status": "ok"}, headers={"Cache-Control": "no-store"})


def _log(site: Site, request: Request) -> Response:
    if (sha256 := site.public_build(request).log_sha256) is None:
        raise HTTPException(404, "This attempt left no log.")
    log = site.store.open_log(sha256)
    chunks = () if request.method == "HEAD" else iter(partial(log.read, 1 << 18), b"")
    return StreamingResponse(chunks, media_type="text/plain")


def _record(site: Site, request: Request) -> Response:
    if (sha256 := site.public_build(request).record_sha256) is None:
        raise HTTPException(404, "This attempt left no record.")
    record = site.store.read(FileKind.RECORDS, sha256)
    return conditional(request, record, f'"{sha256}"', "application/json")
