"""Record the applications whose run-time trees the farm completes, and when to resolve each."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec
import sqlalchemy as sa

from builder.cache.store import digest
from builder.farm.db.catalogue import IS_LISTED
from builder.farm.db.database import Database, Row, Select, insert, now, shared_now
from builder.farm.db.releases import add_targets
from builder.farm.db.schema import (
    Kind,
    application_releases,
    applications,
    files,
    jobs,
    releases,
    slots,
    upstream_wheels,
)

_BATCH = 500

_links = application_releases
_TARGET = applications.c.target
_MEMBERS = (
    sa.select(releases.c.project, releases.c.version)
    .join_from(_links, applications)
    .join(releases)
    .where(_links.c.application_id.in_(sa.bindparam("ids", expanding=True)))
    .order_by(releases.c.project)
)
_IS_OURS = (files.c.release_id == releases.c.id) & (files.c.target.concat("") == _TARGET)
_IS_OURS &= IS_LISTED
_IS_THEIRS = (upstream_wheels.c.release_id == releases.c.id) & (upstream_wheels.c.target == _TARGET)


class Requirements(msgspec.Struct, frozen=True, kw_only=True):
    """Hold what specs and files ask of one target. It is stored, so new fields need defaults."""

    roots: list[str]
    constraints: list[str] = []
    hashes: dict[str, list[str]] = {}
    locked: list[str] = []
    """The projects that come from a lock file, which lists their dependencies too."""
    left_out: list[str] = []
    """Its folders, URLs and repositories. An index's project of such a name is a stranger's."""
    prefer_binary: bool = False
    require_hashes: bool = False


@dataclass(frozen=True)
class Application:
    """Describe an application as an operator named it."""

    label: str
    sources: Sequence[str]
    """The projects, and the paths of the files."""
    target: str
    requirements: Requirements
    priority: int
    options: Mapping[str, object]
    schedule: str | None = None
    """Nothing unless it is watched."""


class Need(msgspec.Struct):
    """Name a release in an application's tree that has no wheel yet, with its job's state."""

    project: str
    version: str
    state: str


class Progress(msgspec.Struct):
    """Say whether a board can install an application yet."""

    id: str
    label: str
    target: str
    watched: bool
    ready: bool
    needs: list[Need]
    problem: str


def save(
    connection: sa.Connection, application: Application, *, due: datetime | None = None
) -> Row:
    """Add or replace an application. A watch replaces that of the same projects and files."""
    is_watched = application.schedule is not None
    key = digest(application.target, sorted(application.sources), is_watched or application.label)
    values = vars(application) | {"requirements": msgspec.to_builtins(application.requirements)}
    values |= {"faults": 0, "problem": ""}
    add_targets(connection, [application.target])
    statement = insert(connection, applications).values(id=key, due=due, **values)
    upsert = statement.on_conflict_do_update(index_elements=["id"], set_=values)
    return connection.execute(upsert.returning(applications)).one()


def remove(database: Database, source: str) -> bool:
    """Forget the applications that name a project or a file. Their jobs and wheels stay."""
    with database.write() as connection:
        known = connection.execute(sa.select(applications.c.id, applications.c.sources))
        ids = [key for key, sources in known if source in sources]
        for key in ids:
            lock(connection, key)
            connection.execute(_links.delete().where(_links.c.application_id == key))
            connection.execute(applications.delete().where(applications.c.id == key))
    return bool(ids)


def lock(connection: sa.Connection, key: str) -> Row | None:
    """Wait for others who change an application, and return it unless it was removed."""
    query = applications.select().where(applications.c.id == key)
    return connection.execute(query.with_for_update()).first()


def watched(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(listing_query().where(applications.c.schedule.is_not(None))).all()


def note_tick(database: Database, schedule: str) -> None:
    """Have the watched applications of a schedule resolved again."""
    with database.write() as connection:
        update = applications.update().where(applications.c.schedule == schedule)
        connection.execute(update, {"due": now()})


def note_wheel(connection: sa.Connection, job: Row) -> None:
    """Have the applications that chose a job's release resolved again, by its wheel's metadata."""
    users = sa.select(_links.c.application_id).where(_links.c.release_id == job.release_id)
    update = applications.update().where(applications.c.id.in_(users))
    connection.execute(update.where(applications.c.target == job.target), {"due": now()})


def is_pending(targets: Collection[str]) -> sa.ColumnElement[bool]:
    return applications.c.due.is_not(None) & applications.c.target.in_(targets)


def claim(database: Database, targets: Collection[str], slot: str) -> Row | None:
    """Take the application that is longest due, unless another slot has it and is alive."""
    with database.read() as connection:
        others = sa.select(slots.c.id).where(
            slots.c.expires > shared_now(connection), slots.c.id != slot
        )
        is_free = applications.c.slot.is_(None) | applications.c.slot.not_in(others)
        query = sa.select(applications.c.id).where(is_pending(targets), is_free)
        key = connection.scalar(query.where(applications.c.due <= now()).order_by("due").limit(1))
    if key is None:
        return None
    with database.write() as connection:
        update = applications.update().where(applications.c.id == key, is_pending(targets), is_free)
        return connection.execute(update.values(slot=slot).returning(applications)).first()


def listing_query() -> Select:
    columns = applications.c["id", "label", "target", "due", "checked", "problem", "schedule"]
    return sa.select(*columns).order_by(applications.c.label, applications.c.target)


def progress(connection: sa.Connection, rows: Sequence[Row]) -> list[Progress]:
    """Find what each of these rows of `listing_query` still lacks."""
    query = _MEMBERS.add_columns(_links.c.application_id, jobs.c.state).join(jobs)
    query = query.where(jobs.c.target.concat("") == _TARGET, jobs.c.kind.concat("") == Kind.BUILD)
    query = query.where(~sa.exists().where(_IS_OURS))
    query = query.where(~sa.exists().where(_IS_THEIRS, upstream_wheels.c.unfit.is_(None)))
    needs = defaultdict[str, list[Need]](list)
    for start in range(0, len(rows), _BATCH):
        ids = [row.id for row in rows[start : start + _BATCH]]
        for project, version, key, state in connection.execute(query, {"ids": ids}).all():
            needs[key].append(Need(project, version, state))
    return [
        Progress(
            id=row.id,
            label=row.label,
            target=row.target,
            watched=row.schedule is not None,
            ready=bool(row.checked and not (needs[row.id] or row.problem or row.due)),
            needs=needs[row.id],
            problem=row.problem,
        )
        for row in rows
    ]


def find(connection: sa.Connection, key: str) -> Row | None:
    return connection.execute(applications.select().where(applications.c.id == key)).first()


def members(connection: sa.Connection, key: str) -> Sequence[Row]:
    """List a tree's releases, with the Debian packages that `ours` and `theirs` wheels need."""
    ours = sa.select(files.c.apt_dependencies).where(_IS_OURS).order_by(files.c.published.desc())
    query = _MEMBERS.outerjoin(upstream_wheels, _IS_THEIRS).add_columns(
        ours.limit(1).scalar_subquery().label("ours"),
        upstream_wheels.c.apt_dependencies.label("theirs"),
        upstream_wheels.c.unfit,
    )
    return connection.execute(query, {"ids": [key]}).all()
