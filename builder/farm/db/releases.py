"""Keep the catalogue's projects and releases in step with what an index says of them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa
from packaging.utils import canonicalize_version
from packaging.version import Version

from builder.farm.db.catalogue import IS_LISTED
from builder.farm.db.database import Row, insert, now
from builder.farm.db.schema import ACTIVE, files, jobs, projects, releases, targets

_SHA256 = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class Release:
    """Describe a release as an index shows it."""

    version: Version
    sdist: str | None = None
    uploaded: datetime | None = None
    yanked: str | None = None
    origin: str | None = None
    """Stands for the pages that showed it; nothing if it was only named."""


def lock_project(connection: sa.Connection, name: str, *, create: bool = True) -> str | None:
    """Wait for others who change the project, and return its skip reason."""
    query = sa.select(projects.c.skip_reason).where(projects.c.name == name).with_for_update()
    if (row := connection.execute(query).first()) is None and create:
        connection.execute(insert(connection, projects).on_conflict_do_nothing(), {"name": name})
        row = connection.execute(query).one()
    reason: str | None = row.skip_reason if row else None
    return reason


def add_targets(connection: sa.Connection, names: Iterable[str]) -> None:
    if rows := [{"name": name} for name in sorted(set(names))]:
        connection.execute(insert(connection, targets).on_conflict_do_nothing(), rows)


def listing_changed(connection: sa.Connection, target: str | None = None) -> None:
    """Tell the servers that a target's list of projects, or every target's, must be read again."""
    chosen = targets.c.name == target if target else sa.true()
    connection.execute(targets.update().where(chosen).values(serial=targets.c.serial + 1))


def note_releases(
    connection: sa.Connection, project: str, shown: Iterable[Release]
) -> dict[Version, int]:
    """Add or update releases of a locked project, and return the id of each."""
    query = releases.select().where(releases.c.project == project)
    known = {row.version_key: row for row in connection.execute(query)}
    ids, new = {}, []
    for release in shown:
        key = canonicalize_version(release.version)
        facts = {name: value for name, value in vars(release).items() if name != "version"}
        if (row := known.get(key)) is None:
            new.append(
                {"project": project, "version": str(release.version), "version_key": key} | facts
            )
            continue
        ids[release.version] = row.id
        if is_strangers(connection, row, release):
            continue
        if release.origin and (
            row.removed or any(getattr(row, name) != value for name, value in facts.items())
        ):
            update = releases.update().where(releases.c.id == row.id)
            connection.execute(update.values(**facts, removed=None))
            if row.removed:
                listing_changed(connection)
    if new:
        added = connection.execute(
            releases.insert().returning(releases.c.id, releases.c.version), new
        )
        ids |= {Version(row.version): row.id for row in added}
    return ids


def is_strangers(connection: sa.Connection, row: Row, release: Release) -> bool:
    """Tell whether another index shows other code under the name and version of a known release."""
    is_elsewhere = release.origin != row.origin and release.sdist != row.sdist
    return is_elsewhere and bool(
        other_sdist(connection, row.project, release, [release.sdist or ""])
    )


def other_sdist(
    connection: sa.Connection, project: str, release: Release, hashes: Collection[str]
) -> str | None:
    """Find an sdist of this release that the farm serves or is building, and that is not wanted.

    Two indexes can hold different projects of one name. `hashes` are those that would do.
    """
    if not any(map(_SHA256.fullmatch, hashes)):
        return None
    key = canonicalize_version(release.version)
    same = (releases.c.project == project) & (releases.c.version_key == key)
    served = sa.select(files.c.sdist_sha256).join(releases).where(same, IS_LISTED)
    # An index that replaces its own sdist changes what is still to be built.
    building = sa.select(releases.c.sdist).join(jobs).where(same)
    building = building.where(releases.c.origin != release.origin)
    building = building.where(jobs.c.state.concat("").in_(ACTIVE))
    known = filter(None, connection.scalars(sa.union(served, building)))
    return next((each for each in known if each not in hashes and _SHA256.fullmatch(each)), None)


def note_removal(connection: sa.Connection, release_id: int) -> None:
    connection.execute(releases.update().where(releases.c.id == release_id), {"removed": now()})
    listing_changed(connection)
