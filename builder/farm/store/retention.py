"""Free space, and check that the store holds what the catalogue says."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from builder.farm.db.database import Database, now
from builder.farm.db.schema import builds, files, shared_wheels
from builder.farm.store.files import FileKind, NotStored, Store

# A worker stores a file before it lists it, and may wait long for the database in between.
_GRACE_PERIOD = timedelta(days=1)

_REFERENCES = {
    FileKind.WHEELS: (files.c.sha256, shared_wheels.c.sha256),
    FileKind.METADATA: (files.c.metadata_sha256,),
    FileKind.RECORDS: (builds.c.record_sha256, shared_wheels.c.record_sha256),
    FileKind.PROVENANCE: (builds.c.provenance_sha256,),
    FileKind.BILLS: (builds.c.bill_sha256,),
    FileKind.LOGS: (builds.c.log_sha256,),
}


class Pruned(NamedTuple):
    attempts: int
    files: int
    size: int


def prune(database: Database, store: Store, age: timedelta) -> Pruned:
    """Forget old attempts that later ones replaced, and delete the files that nothing needs."""
    cutoff = now() - age
    other = builds.alias()
    replaced = builds.delete().where(
        builds.c.finished < cutoff,
        builds.c.cause.is_not(None),
        sa.exists().where(other.c.job_id == builds.c.job_id, other.c.id > builds.c.id),
    )
    with database.write() as connection:
        attempts = connection.execute(replaced).rowcount
        connection.execute(shared_wheels.delete().where(shared_wheels.c.added < cutoff))
    unfinished = list(store.delete_unfinished(now() - _GRACE_PERIOD))
    count, freed = len(unfinished), sum(unfinished)
    for kind in FileKind:
        settled = now() - _GRACE_PERIOD
        named = needed(database, kind)
        for sha256, size, written in store.inventory(kind):
            if sha256 not in named and written < settled:
                store.delete(kind, sha256)
                count, freed = count + 1, freed + size
    return Pruned(attempts, count, freed)


def audit(database: Database, store: Store, *, thorough: bool) -> Iterator[str]:
    """Describe each file that is missing from the store or, if `thorough`, damaged."""
    for kind in FileKind:
        named = needed(database, kind)
        present = {sha256 for sha256, _, _ in store.inventory(kind)}
        for sha256 in sorted(named - present):
            yield f"{store.address(kind, sha256)} is missing."
        for sha256 in sorted(named & present) if thorough else ():
            try:
                store.check(kind, sha256)
            except NotStored as error:
                yield error.message


def needed(database: Database, kind: FileKind) -> set[str]:
    """Collect the hashes of the files that the catalogue names."""
    with database.read() as connection:
        return {
            sha256
            for column in _REFERENCES[kind]
            for sha256 in connection.scalars(sa.select(column).where(column.is_not(None)))
        }
