"""Assemble the web application, and serve it."""

import asyncio
import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from importlib import resources
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from builder.errors import BuilderError, UsageError
from builder.farm.config import FarmConfig
from builder.farm.db.database import Database
from builder.farm.processes import Stop, Task
from builder.farm.store.files import open_store
from builder.farm.web import api, build, operation, pages, provenance
from builder.farm.web.index import Index
from builder.farm.web.render import render
from builder.farm.web.responses import conditional, moved, tagged
from builder.farm.web.site import Site
from builder.farm.worker import old_wheels

log = logging.getLogger(__name__)

_GUARDS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_STATIC = {"style.css": "text/css", "icon.svg": "image/svg+xml"}


def server_task(config: FarmConfig) -> Task:
    """Take the port now, so that a taken one is reported before anything starts."""
    Database.open(config).close()
    listener = _listen(config.host, config.port)
    host = f"[{config.host}]" if ":" in config.host else config.host
    log.info("Serving on http://%s:%d/", host, listener.getsockname()[1])

    def serve(stop: Stop) -> None:
        database = Database(config)
        site = Site(config, database, open_store(config, database, claim=False))
        # Workers do this too, which serves a server that may not write.
        with suppress(BuilderError):
            old_wheels.judge(database, site.store, most=old_wheels.WHILE_ONE_WAITS)
        with closing(database), closing(site):
            app = create_app(site)
            options = uvicorn.Config(
                app, log_config=None, lifespan="off", timeout_graceful_shutdown=5
            )
            server = uvicorn.Server(options)
            with server.capture_signals():
                if not stop.requested:
                    server.run([listener])

    return serve


def create_app(site: Site) -> Starlette:
    _forbid_writing(site.database)

    def refuse(request: Request, error: Exception) -> Response:
        if not isinstance(error, HTTPException):
            # The details name hosts and folders, which are for the operator alone.
            log.warning("%s", error)
            error = HTTPException(503, "The farm's storage is unavailable.", {"Retry-After": "5"})
        code, detail = error.status_code, error.detail
        if request.headers.get("accept", "").startswith("text/html"):
            response = render(site, request, "error", code, code=code, detail=detail)
        else:
            response = PlainTextResponse(f"{detail}\n", code)
        # Caches may otherwise keep a 404 or a 410, and a wheel can appear or come back.
        response.headers.update({"Cache-Control": "no-store", **(error.headers or {})})
        return response

    # A project may be called `simple` or `json`: the order decides whose address that is.
    routes = [*api.routes(site), *provenance.routes(site), *_static()]
    routes += [route for module in (pages, build, operation) for route in module.routes(site)]
    routes += Index(site.database, site.store).routes()
    app = Starlette(
        routes=[*routes, *_without_last_slash(routes)],
        middleware=[Middleware(_Guarded)],
        exception_handlers={HTTPException: refuse, BuilderError: refuse},
    )
    app.router.redirect_slashes = False
    return app


def _without_last_slash(routes: Sequence[Route]) -> list[Route]:
    """Redirect `/queue/` to `/queue`. Starlette's own redirect would lose a proxy's prefix."""

    def redirect(request: Request) -> Response:
        return moved(request, f"../{quote(request.scope['path'].split('/')[-2])}")

    return [Route(f"{route.path}/", redirect) for route in routes if not route.path.endswith("/")]


class _Guarded:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_GUARDS)
            await send(message)

        # PostgreSQL refuses to compare text that holds a NUL.
        app = PlainTextResponse("Bad path.\n", 400) if "\0" in scope["path"] else self._app
        # The server cancels a download that is stalled when it has to stop.
        with suppress(asyncio.CancelledError):
            await app(scope, receive, send_guarded)


def _static() -> Iterator[Route]:
    def route(name: str, media_type: str) -> Route:
        content = tagged((resources.files("builder.farm.web") / "static" / name).read_bytes())
        return Route(f"/static/{name}", lambda request: conditional(request, *content, media_type))

    return (route(name, media_type) for name, media_type in _STATIC.items())


def _forbid_writing(database: Database) -> None:
    def on_connect(connection: Any, _: object) -> None:
        if database.is_sqlite:
            connection.execute("PRAGMA query_only = ON")
        else:
            connection.read_only = True

    database.close()
    sa.event.listen(database.engine, "connect", on_connect)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}.",
            hint="Choose another with --host or --port.",
        ) from None
    # Inherited by each connection. Without it, a small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
