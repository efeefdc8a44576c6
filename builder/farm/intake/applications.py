"""Record the applications whose run-time trees the farm follows, and queue them to be resolved.

An application has one entry in the queue for as long as its `due` is set.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

import msgspec
import sqlalchemy as sa

from builder.cache.store import digest
from builder.farm.db import trees
from builder.farm.db.catalogue import IS_LISTED
from builder.farm.db.database import Database, Row, insert, now
from builder.farm.db.releases import add_targets
from builder.farm.db.schema import (
    Kind,
    Skip,
    application_releases,
    applications,
    files,
    jobs,
    releases,
    watches,
)
from builder.farm.jobstore import JOBS, Transaction

_PAGES_AT_ONCE = 1000
_PAGE_LIFETIME = timedelta(days=1)

_IS_ITS_FILE = (files.c.release_id == jobs.c.release_id) & IS_LISTED
_IS_ITS_FILE &= files.c.target.concat("") == jobs.c.target
_HAS_REQUIREMENTS = sa.cast(files.c.pip_dependencies, sa.Text) != "[]"
# Otherwise a farm that follows a whole index would download every wheel of it.
_WAS_NAMED = ~sa.exists().where(watches.c.project == releases.c.project, watches.c.automatic)
_NEEDS_A_TREE = JOBS.outerjoin(applications, applications.c.id == trees.AUTOMATIC_ID).where(
    jobs.c.kind.concat("") == Kind.BUILD,
    releases.c.removed.is_(None),
    sa.exists().where(_IS_ITS_FILE, _HAS_REQUIREMENTS).correlate(jobs, releases)
    | ((jobs.c.skip == Skip.PUBLISHED) & _WAS_NAMED),
)


class Requirements(msgspec.Struct, frozen=True, kw_only=True):
    """Hold what specs and files ask of one target. It is stored, so new fields need defaults."""

    roots: list[str]
    for_other_kernels: list[str] = []
    """What the files list only for a 64-bit kernel, under a 32-bit target."""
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
    """Describe an application as it was named."""

    label: str
    sources: Sequence[str]
    """The projects, and the paths of the files."""
    target: str
    requirements: Requirements
    priority: int
    options: Mapping[str, object]
    schedule: str | None = None
    """Nothing unless it is watched."""

    @property
    def key(self) -> str:
        """Return its id. A watch replaces the earlier one of the same projects and files."""
        return digest(self.target, sorted(self.sources), self.schedule is not None or self.label)


def save(
    transaction: Transaction, application: Application, *, key: str = "", delay: float = 0
) -> Row:
    """Add or replace an application, and queue it. With a `key`, it is a release's own tree."""
    connection = transaction.connection
    values = vars(application) | {"requirements": msgspec.to_builtins(application.requirements)}
    add_targets(connection, [application.target])
    new = {"id": key or application.key, "automatic": bool(key)}
    connection.execute(insert(connection, applications).on_conflict_do_nothing(), new | values)
    (row,) = lock(connection, applications.c.id == new["id"])
    if (row.requirements, row.options) != (values["requirements"], application.options):
        values |= {"outdated": True, "problem": ""}
    enqueue(transaction, row, delay=delay, **values, faults=0, turn=row.turn + 1)
    return lock(connection, applications.c.id == row.id)[0]


def lock(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Sequence[Row]:
    """Find applications, and lock them until the transaction ends."""
    query = applications.select().where(*conditions).order_by(applications.c.id)
    return connection.execute(query.with_for_update()).all()


def change(connection: sa.Connection, row: Row, **changes: object) -> None:
    connection.execute(applications.update().where(applications.c.id == row.id), changes)


def enqueue(transaction: Transaction, row: Row, *, delay: float = 0, **changes: object) -> None:
    change(transaction.connection, row, due=now() + timedelta(seconds=delay), **changes)
    transaction.queue.put_tree(
        transaction.connection, row.id, row.target, is_named=not row.automatic, delay=delay
    )


def forget(connection: sa.Connection, key: str) -> None:
    links = application_releases
    connection.execute(links.delete().where(links.c.application_id == key))
    connection.execute(applications.delete().where(applications.c.id == key))


def remove(database: Database, source: str) -> bool:
    """Forget the applications that name a project or a file. Their jobs and wheels stay."""
    with database.write() as connection:
        named = lock(connection, applications.c.automatic == sa.false())
        keys = [row.id for row in named if source in row.sources]
        for key in keys:
            forget(connection, key)
    return bool(keys)


def note_tick(transaction: Transaction, schedule: str) -> None:
    """Have the watched applications of a schedule resolved again. They stay ready meanwhile."""
    named = applications.c.automatic == sa.false()
    idle = applications.c.due.is_(None)
    for row in lock(transaction.connection, named, applications.c.schedule == schedule, idle):
        enqueue(transaction, row)


def note_change(transaction: Transaction, release_id: int, *only: sa.ColumnElement[bool]) -> None:
    """Distrust the trees that hold a release, until they are resolved again."""
    links = application_releases
    users = sa.select(links.c.application_id).where(links.c.release_id == release_id)
    for row in lock(transaction.connection, applications.c.id.in_(users), *only):
        change(transaction.connection, row, outdated=True, turn=row.turn + 1)
        if row.due is None:
            enqueue(transaction, row)


def note_wheel(transaction: Transaction, job: Row) -> None:
    """Follow a wheel that was just listed. It may require other things than its sdist said."""
    note_change(transaction, job.release_id, applications.c.target.concat("") == job.target)
    add_page_trees(transaction, jobs.c.id == job.id)


def add_page_trees(transaction: Transaction, *conditions: sa.ColumnElement[bool]) -> None:
    """Queue the tree of each of these jobs' releases, if its page has none or one that failed."""
    has_failed = (applications.c.problem != "") & applications.c.due.is_(None)
    query = _NEEDS_A_TREE.where(applications.c.id.is_(None) | has_failed, *conditions)
    for job in transaction.connection.execute(query).all():
        _save_page_tree(transaction, job)


def find_stale_pages(connection: sa.Connection) -> Sequence[Row]:
    """Find jobs whose release has no tree, or one that is a day old. The newest come first."""
    is_old = (applications.c.checked < now() - _PAGE_LIFETIME) & applications.c.due.is_(None)
    query = _NEEDS_A_TREE.where(applications.c.id.is_(None) | is_old)
    return connection.execute(query.order_by(jobs.c.id.desc()).limit(_PAGES_AT_ONCE)).all()


def refresh(transaction: Transaction, stale_pages: Sequence[Row]) -> None:
    """Queue the trees of these pages, and the applications that an earlier release resolved."""
    for job in stale_pages:
        _save_page_tree(transaction, job)
    for row in lock(transaction.connection, applications.c.turn == 0):
        enqueue(transaction, row, turn=1)


def _save_page_tree(transaction: Transaction, job: Row) -> None:
    pin = f"{job.project}=={job.version}"
    application = Application(
        pin, [job.project], job.target, Requirements(roots=[pin]), job.priority, job.options
    )
    save(transaction, application, key=trees.automatic_id(job.release_id, job.target))
