"""Serve a build's signed provenance and its bill of materials."""

from functools import partial
from typing import NamedTuple

import sqlalchemy as sa
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from builder.farm.db.database import Row
from builder.farm.db.schema import builds
from builder.farm.store.files import FileKind
from builder.farm.web.responses import conditional
from builder.farm.web.site import Site


class Document(NamedTuple):
    """Describe one of the files that a build may have."""

    title: str
    kind: FileKind
    media_type: str


_DOCUMENTS = {
    # The name under which `builder verify record.json` looks for it.
    "record.intoto.jsonl": Document("Provenance", FileKind.PROVENANCE, "application/jsonl"),
    "rebuild.intoto.jsonl": Document("Signed rebuild", FileKind.PROVENANCE, "application/jsonl"),
    "sbom.cdx.json": Document(
        "Bill of materials", FileKind.BILLS, "application/vnd.cyclonedx+json"
    ),
}


def routes(site: Site) -> list[Route]:
    return [Route(f"/build/{{build}}/{name}", partial(_serve, site, name)) for name in _DOCUMENTS]


def links(connection: sa.Connection, build: Row) -> dict[str, str]:
    """Give the title of each file that a build has, by its name."""
    return {name: _DOCUMENTS[name].title for name in _stored(connection, build)}


def _stored(connection: sa.Connection, build: Row) -> dict[str, str]:
    """Give each file's sha256. A rebuild stands in for a build from before the farm had a key."""
    signed = (builds.c.original_id == build.id) & builds.c.provenance_sha256.is_not(None)
    query = builds.select().where(signed).order_by(builds.c.id.desc()).limit(1)
    rebuild = connection.execute(query).first()
    found = {
        "record.intoto.jsonl": build.provenance_sha256 or (rebuild and rebuild.provenance_sha256),
        "rebuild.intoto.jsonl": rebuild and rebuild.provenance_sha256,
        "sbom.cdx.json": build.bill_sha256 or (rebuild and rebuild.bill_sha256),
    }
    return {name: str(sha256) for name, sha256 in found.items() if sha256}


def _serve(site: Site, name: str, request: Request) -> Response:
    build, document = site.public_build(request), _DOCUMENTS[name]
    with site.database.read() as connection:
        sha256 = _stored(connection, build).get(name)
    if sha256 is None:
        raise HTTPException(404, f"This attempt has no {document.title.lower()}.")
    content = site.store.read(document.kind, sha256)
    return conditional(request, content, f'"{sha256}"', document.media_type)
