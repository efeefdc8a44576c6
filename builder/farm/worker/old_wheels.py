"""Judge, from their records, the wheels that were listed before broken ones were refused."""

import logging
from collections.abc import Iterator

import sqlalchemy as sa

from builder.errors import UsageError, WarningKind
from builder.farm.db.database import Database, Row
from builder.farm.db.releases import lock_project
from builder.farm.db.schema import State, builds, files, jobs, releases
from builder.farm.jobstore import JobStore, describe
from builder.farm.queue import Queue
from builder.farm.store.files import FileKind, NotStored, Store
from builder.farm.store.wheels import plain, record_columns, stored_columns
from builder.farm.worker.publish import withdraw_as_broken
from builder.records.model import BuildWarning, Record
from builder.records.storage import parse_record

log = logging.getLogger(__name__)

WHILE_ONE_WAITS = 500
"""How many to read before a server starts, or `status` answers."""

_BATCH = 200
_LIKELY_BROKEN = (WarningKind.LOAD, WarningKind.EMPTY, WarningKind.GIT_LFS)
_UNREAD = (
    sa.select(*files.c["build_id", "metadata_sha256"], *builds.c["job_id", "record_sha256"])
    .add_columns(releases.c.project)
    .join_from(files, builds)
    .join(releases, releases.c.id == files.c.release_id)
    .where(files.c.warned.is_(None), ~files.c.is_alias)
    .order_by(files.c.build_id.desc())
    .limit(_BATCH)
)


def judge(database: Database, store: Store, *, most: int | None = None) -> None:
    """Read the records and metadata that the catalogue lacks, the newest first.

    A wheel that is likely broken is withdrawn and built again, under today's checks. If they find
    it sound, it is listed again.
    """
    jobstore = JobStore(database, Queue(database))
    for count, file in enumerate(_unread(database)):
        if count == most:
            return
        try:
            record = parse_record(
                store.read(FileKind.RECORDS, file.record_sha256 or ""), "a record"
            )
        except (NotStored, UsageError):
            continue  # `farm check` reports it
        columns = record_columns(record) | (stored_columns(store, file.metadata_sha256) or {})
        with jobstore.transaction() as transaction:
            connection, same_build = transaction.connection, files.c.build_id == file.build_id
            lock_project(connection, file.project)
            update = files.update().where(same_build, files.c.warned.is_(None))
            if not (connection.execute(update, columns).rowcount and (fault := _fault(record))):
                continue
            (job,) = transaction.find(jobs.c.id == file.job_id)
            if withdraw_as_broken(connection, job, plain(fault.message), same_build):
                log.warning(
                    "%s: withdrawn until it is checked again: %s", describe(job), fault.kind
                )
                if job.state == State.BUILT and not job.removed:
                    transaction.enqueue(job, faults=0, recheck=False)


def are_left(database: Database) -> bool:
    return next(_unread(database), None) is not None


def _unread(database: Database) -> Iterator[Row]:
    query = _UNREAD
    while True:
        with database.read() as connection:
            if not (batch := connection.execute(query).all()):
                return
        yield from batch
        query = _UNREAD.where(files.c.build_id < batch[-1].build_id)


def _fault(record: Record) -> BuildWarning | None:
    # On other targets, code for a newer CPU is nearly always chosen at run time.
    kinds = [*_LIKELY_BROKEN, *([WarningKind.CPU] if record.platform.root_needs_newer_cpu else [])]
    return next((each for each in record.warnings if each.kind in kinds), None)
