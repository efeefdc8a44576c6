"""Read what a wheel requires, for the catalogue."""

import sqlalchemy as sa
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.farm.db.database import Database
from builder.farm.db.schema import files
from builder.farm.store.files import FileKind, NotStored, Store
from builder.index.filenames import parse_requirement
from builder.util.metadata import without_description
from builder.util.text import printable, without_credentials

_MOST = 1000
_LONGEST = 1000
_BATCH = 200


def requirement_columns(metadata: bytes) -> dict[str, list[str]]:
    """Read the valid Requires-Dist lines, and the projects that they name outside extras."""
    lines = parse_email(without_description(metadata))[0].get("requires_dist", [])[:_MOST]
    short = (" ".join(line.split()) for line in lines if len(line) <= _LONGEST)
    valid = list(filter(None, map(parse_requirement, short)))
    # As in piwheels' JSON, no other marker is evaluated.
    names = {canonicalize_name(each.name) for each in valid if "extra" not in str(each.marker)}
    return {"requires_dist": list(map(as_text, valid)), "pip_dependencies": sorted(names)}


def as_text(requirement: Requirement) -> str:
    return printable(without_credentials(str(requirement)))


def stored_columns(store: Store, metadata_sha256: str) -> dict[str, list[str]] | None:
    """Read the columns from the store. Return nothing if the file is missing or damaged."""
    try:
        return requirement_columns(store.read(FileKind.METADATA, metadata_sha256))
    except NotStored:
        return None


def fill_in(database: Database, store: Store) -> None:
    """Fill in the requirements of the wheels that were listed before the catalogue had them."""
    unread = sa.select(files.c.build_id, files.c.metadata_sha256).order_by(files.c.build_id)
    unread = unread.where(files.c.requires_dist.is_(None)).limit(_BATCH)
    last = 0
    while True:
        with database.read() as connection:
            if not (batch := connection.execute(unread.where(files.c.build_id > last)).all()):
                return
        last = batch[-1].build_id
        read = ((build, stored_columns(store, sha256)) for build, sha256 in batch)
        if rows := [{"build": build, **columns} for build, columns in read if columns]:
            with database.write() as connection:
                update = files.update().where(files.c.build_id == sa.bindparam("build"))
                connection.execute(update, rows)
