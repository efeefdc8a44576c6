"""Read the trees that were resolved for applications, and tell whether a board can install them.

Which releases a tree has is stored. Whether each has a wheel is read afresh.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from builder.farm.db.catalogue import IS_COUNTED, LAST_ATTEMPT
from builder.farm.db.database import Row, Select
from builder.farm.db.schema import Kind, application_releases, applications, files, jobs, releases

REMOVED = "removed"
UNASKED = "unasked"

_BATCH = 500

AUTOMATIC_ID = sa.cast(jobs.c.release_id, sa.Text) + "-" + jobs.c.target
"""`automatic_id` of a job."""

_links = application_releases
# `concat` hides a column from its indexes, which would lead to every row of the target.
_IS_ITS_JOB = (jobs.c.release_id == releases.c.id) & (jobs.c.kind.concat("") == Kind.BUILD)
_IS_ITS_JOB &= jobs.c.target.concat("") == applications.c.target
_IS_ITS_FILE = (files.c.release_id == releases.c.id) & IS_COUNTED & ~_links.c.is_published
_IS_ITS_FILE &= files.c.target.concat("") == applications.c.target
_RELEASES = (
    sa.select(*releases.c["project", "version", "yanked", "removed"])
    .join_from(_links, applications)
    .join(releases)
    .outerjoin(files, _IS_ITS_FILE)
    .where(_links.c.application_id.in_(sa.bindparam("ids", expanding=True)))
    .order_by(releases.c.project, files.c.published)
)
_MISSING = (
    _RELEASES.outerjoin(jobs, _IS_ITS_JOB)
    .add_columns(_links.c.application_id, *jobs.c["state", "reason", "cause", "skip"])
    .add_columns(LAST_ATTEMPT.label("build_id"))
    .where(releases.c.removed.is_not(None) | (~_links.c.is_published & files.c.sha256.is_(None)))
)


class MissingWheel(msgspec.Struct):
    """Name a release of a tree that has no wheel to install, and say why."""

    project: str
    version: str
    state: str
    """That of its job, or else `removed` or `unasked`."""
    reason: str
    cause: str | None
    skip: str | None
    build: int | None


class Readiness(msgspec.Struct):
    """Say whether a board can install an application."""

    id: str
    label: str
    target: str
    watched: bool
    ready: bool
    needs: list[MissingWheel]
    problem: str


class Pin(NamedTuple):
    """Describe a release of a tree, and the wheel that a board gets of it."""

    project: str
    version: str
    yanked: str | None
    apt_dependencies: Sequence[str]
    warnings: Sequence[Mapping[str, str]]
    is_published: bool = False
    index_url: str | None = None
    find_links: str | None = None

    def __str__(self) -> str:
        return f"{self.project}=={self.version}"


def automatic_id(release_id: int, target: str) -> str:
    """Return the id of the tree that is resolved for a release's page."""
    return f"{release_id}-{target}"


def find(connection: sa.Connection, key: str) -> Row | None:
    return connection.execute(applications.select().where(applications.c.id == key)).first()


def named_query() -> Select:
    """Select the applications that an operator has named."""
    columns = applications.c["id", "label", "target", "checked", "outdated", "problem", "schedule"]
    query = sa.select(*columns).where(applications.c.automatic == sa.false())
    return query.order_by(applications.c.label, applications.c.target)


def watched_query() -> Select:
    return named_query().where(applications.c.schedule.is_not(None))


def is_due(targets: Collection[str]) -> sa.ColumnElement[bool]:
    # `concat` leaves the index on `due` as the one to use.
    return applications.c.due.is_not(None) & applications.c.target.concat("").in_(targets)


def readiness(connection: sa.Connection, rows: Sequence[Row]) -> list[Readiness]:
    """Find what each of these applications lacks."""
    needs = defaultdict[str, list[MissingWheel]](list)
    for start in range(0, len(rows), _BATCH):
        ids = [row.id for row in rows[start : start + _BATCH]]
        for each in connection.execute(_MISSING, {"ids": ids}):
            state = REMOVED if each.removed else each.state or UNASKED
            why = each.reason or "", each.cause, each.skip, each.build_id
            needs[each.application_id].append(MissingWheel(each.project, each.version, state, *why))
    return [
        Readiness(
            id=row.id,
            label=row.label,
            target=row.target,
            watched=row.schedule is not None,
            ready=bool(row.checked and not (needs[row.id] or row.problem or row.outdated)),
            needs=needs[row.id],
            problem=row.problem,
        )
        for row in rows
    ]


def pins(connection: sa.Connection, key: str) -> list[Pin]:
    """List a tree's releases by name. Of several wheels of the farm's, the newest counts."""
    ours = files.c.apt_dependencies.label("our_apt"), files.c.warnings.label("our_warnings")
    found = {
        row.project: Pin(
            row.project,
            row.version,
            row.yanked,
            row.our_apt or row.apt_dependencies,
            [*(row.our_warnings or ()), *row.warnings],
            row.is_published,
            row.index_url,
            row.find_links,
        )
        for row in connection.execute(_RELEASES.add_columns(_links, *ours), {"ids": [key]})
    }
    return list(found.values())


def containing(connection: sa.Connection, text: str, limit: int) -> Sequence[Row]:
    """Find the named applications whose label has these normalised words."""
    label: sa.ColumnElement[str] = sa.func.lower(applications.c.label)
    for separator in "_. ":
        label = sa.func.replace(label, separator, "-", type_=sa.Text)
    query = named_query().where(label.contains(text, autoescape=True))
    return connection.execute(query.limit(limit)).all()
