"""Serve `/TARGET/simple/` to pip and uv."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from builder.farm.db import catalogue
from builder.farm.db.database import Database
from builder.farm.store.files import FileKind, Store
from builder.farm.web import simple
from builder.farm.web.responses import (
    Memo,
    byte_span,
    conditional,
    field,
    is_fresh,
    moved,
    negotiate,
    project_name,
    tagged,
)

_FORMS = ("text/html", simple.HTML, simple.JSON)
_VARY = {"Vary": "Accept"}


class Index:
    """Serve each target's pages and wheels."""

    def __init__(self, database: Database, store: Store) -> None:
        self._database, self._store = database, store
        self._roots = Memo[dict[bool, tuple[bytes, str]]]()

    def routes(self) -> list[Route]:
        return [
            Route("/{target}/simple", lambda request: moved(request, "simple/")),
            Route("/{target}/simple/", self.root),
            Route("/{target}/simple/{project}", self.project),
            Route("/{target}/simple/{project}/", self.project),
            Route("/{target}/simple/{project}/{filename}", self.file),
        ]

    def root(self, request: Request) -> Response:
        target, form = request.path_params["target"], _form(request)
        with self._database.read() as connection:
            serial = catalogue.target_serials(connection).get(target)
        if serial is None:
            raise HTTPException(404, "This farm has no such target.")

        def render() -> dict[bool, tuple[bytes, str]]:
            with self._database.read() as connection:
                names = catalogue.listed_projects(connection, target)
            return {True: tagged(simple.root_json(names)), False: tagged(simple.root_html(names))}

        page = self._roots.get(target, serial, render)[form == simple.JSON]
        return conditional(request, *page, form, _VARY)

    def project(self, request: Request) -> Response:
        name = project_name(request)
        if not request.scope["path"].endswith("/"):
            return moved(request, f"{name}/")
        if name != request.path_params["project"]:
            return moved(request, f"../{name}/")
        with self._database.read() as connection:
            files = catalogue.listed_files(connection, name, request.path_params["target"])
        if not files:
            raise HTTPException(404, f"This farm has no wheel of {name} for that target.")
        form = _form(request)
        render = simple.project_json if form == simple.JSON else simple.project_html
        return conditional(request, *tagged(render(name, files)), form, _VARY)

    def file(self, request: Request) -> Response:
        filename = request.path_params["filename"]
        wheel = filename.removesuffix(".metadata")
        with self._database.read() as connection:
            file = catalogue.find_file(connection, request.path_params["target"], wheel)
        if file is None or file.project != project_name(request):
            raise HTTPException(404, "This farm has no such file.")
        if file.withdrawn is not None:
            raise HTTPException(410, f"This wheel was withdrawn: {file.withdrawn}")
        if file.removed:
            raise HTTPException(410, "This release was removed from the index that it came from.")
        etag = f'"{file.sha256 if wheel == filename else file.metadata_sha256}"'
        headers = {"ETag": etag, "Cache-Control": "public, max-age=31536000, immutable"}
        if is_fresh(request, etag):
            return Response(status_code=304, headers=headers)
        if wheel != filename:
            metadata = self._store.read(FileKind.METADATA, file.metadata_sha256)
            return Response(metadata, media_type="text/plain", headers=headers)
        return self._wheel(request, file.sha256, file.size, headers)

    def _wheel(self, request: Request, sha256: str, size: int, headers: dict[str, str]) -> Response:
        headers |= {"Accept-Ranges": "bytes", "Content-Type": "application/octet-stream"}
        if request.method == "HEAD":
            return Response(headers=headers | {"Content-Length": str(size)})
        if span := byte_span(request, size, headers["ETag"]):
            start, end = span
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            headers["Content-Length"] = str(end - start)
            return StreamingResponse(
                self._store.chunks(FileKind.WHEELS, sha256, span), 206, headers
            )
        headers["Content-Length"] = str(size)
        return StreamingResponse(self._store.checked_chunks(FileKind.WHEELS, sha256), 200, headers)


def _form(request: Request) -> str:
    # In a query, the `+` of a media type arrives as a space.
    asked = request.query_params.get("format", "").replace(" ", "+")
    if form := negotiate(asked or field(request, "accept"), _FORMS):
        return form
    raise HTTPException(406, f"This index serves {', '.join(_FORMS)}.")
