"""Describe a project as piwheels' JSON does, so that the clients of that work."""

from functools import lru_cache
from urllib.parse import quote, urljoin

import msgspec
from packaging.version import Version
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from builder.farm.db import catalogue, schema
from builder.farm.db.database import Row
from builder.farm.store.files import Store
from builder.farm.store.wheels import stored_columns
from builder.farm.web.responses import conditional, project_name, tagged
from builder.farm.web.site import Site
from builder.index.addresses import default_index


def project_json(site: Site, request: Request) -> Response:
    name, target = project_name(request), request.path_params.get("target")
    with site.database.read() as connection:
        if (project := catalogue.find_project(connection, name)) is None:
            raise HTTPException(404, f"This farm does not know {name}.")
        releases = catalogue.releases_of(connection, name)
        files = catalogue.listed_files(connection, name, target, schema.files.c.pip_dependencies)
        skipped = catalogue.skip_reasons(connection, name, target)
    address = site.address(request)
    by_release: dict[int, dict[str, object]] = {release.id: {} for release in releases}
    for file in files:
        by_release.get(file.release_id, {}).setdefault(file.filename, _file(site, file, address))
    document = {
        "package": name,
        "summary": project.summary,
        "pypi_url": urljoin(default_index(), f"/project/{name}"),
        "piwheels_url": f"{address}/project/{name}",
        "releases": {
            release.version: {
                "released": f"{release.uploaded:%F %T}"
                if release.uploaded
                else "1970-01-01 00:00:00",
                "prerelease": Version(release.version).is_prerelease,
                "yanked": release.yanked is not None,
                "skip_reason": "" if by_release[release.id] else skipped.get(release.id, ""),
                "files": by_release[release.id],
            }
            for release in releases
            if not release.removed
        },
    }
    page = tagged(msgspec.json.encode(document))
    return conditional(request, *page, "application/json", {"Access-Control-Allow-Origin": "*"})


def _file(site: Site, file: Row, address: str) -> dict[str, object]:
    _, abi, platform = file.filename.removesuffix(".whl").rsplit("-", 2)
    return {
        "file_url": f"{address}/{file.target}/simple/{file.project}/{quote(file.filename)}",
        "filehash": file.sha256,
        "filesize": file.size,
        "builder_abi": file.builder_abi,
        "file_abi_tag": abi,
        "platform": platform,
        "requires_python": file.requires_python,
        "apt_dependencies": file.apt_dependencies,
        "pip_dependencies": _unread_dependencies(site.store, file.metadata_sha256)
        if file.pip_dependencies is None
        else file.pip_dependencies,
        "target": file.target,
    }


@lru_cache(maxsize=10_000)
def _unread_dependencies(store: Store, metadata_sha256: str) -> list[str]:
    """Read from the store what no worker has yet put into the catalogue after an upgrade."""
    return (stored_columns(store, metadata_sha256) or {}).get("pip_dependencies", [])
