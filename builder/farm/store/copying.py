"""Copy a stopped farm to another database and store. The source is only read."""

import hashlib
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from builder.errors import BuilderError, UsageError
from builder.farm.config import FarmConfig
from builder.farm.db import heartbeats
from builder.farm.db.database import SQLITE_FILE, Database, now
from builder.farm.db.schema import ACTIVE, Kind, applications, identity, jobs, metadata, slots
from builder.farm.queue import Queue, QueueEntry, QueueName
from builder.farm.store.files import OWNER, FileKind, NotStored, Store, open_store
from builder.farm.store.retention import needed
from builder.util.userfiles import convert, read_toml

_BATCH = 2000
_FILES_AT_ONCE = 8
_TABLES = [table for table in metadata.sorted_tables if table not in (identity, slots)]


class Copied(NamedTuple):
    rows: int
    files: int
    missing: list[str]
    """What is wrong with each file that the source could not give."""


def find_source(place: Path, destination: FarmConfig) -> FarmConfig:
    """Describe the farm of a farm.toml, or the one that has its catalogue or store in a folder."""
    if place.is_file() and place.name != SQLITE_FILE:
        # Not `load`: the variables are the destination's.
        keys = {key.replace("_", "-"): value for key, value in read_toml(place).items()}
        return convert(keys, FarmConfig, place)
    place = place.parent if place.is_file() else place
    has_database = (place / SQLITE_FILE).exists()
    has_store = (place / "store" / OWNER).exists()
    if not (has_database or has_store):
        raise UsageError(
            f"There is no farm in {place}.",
            hint="Name the folder that holds farm.sqlite, or the old farm's farm.toml.",
        )
    return destination.replace(
        dir=place,
        database=None if has_database else destination.database,
        store=None if has_store else destination.store,
    )


def copy_farm(source: FarmConfig, destination: FarmConfig, *, skip_damaged: bool) -> Copied:
    """Copy the files, and then the catalogue in one transaction. A second run does what is left."""
    old, new = Database.open(source, create=False), Database.open(destination)
    old_store, new_store = open_store(source, old, claim=False), Store(destination)
    if old.address == new.address and old_store.location == new_store.location:
        raise UsageError(
            "The settings name the places where the farm is already.",
            hint="Set `database`, `store` or both to where it is to go.",
        )
    farm_id, new_id = (_id_once_stopped(database) for database in (old, new))
    with new.read() as connection:
        if new_id != farm_id and any(
            connection.execute(t.select().limit(1)).first() for t in _TABLES
        ):
            raise UsageError(f"{new.address} holds another farm.", hint="Name an empty database.")
    # The second is that of an empty farm, which a worker with the new settings has made.
    if new_store.owner() not in (None, farm_id, new_id):
        raise UsageError(f"{new_store.location} holds another farm.", hint="Name an empty store.")

    count, missing = 0, list[str]()
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        for kind in FileKind:
            count += len(hashes := sorted(needed(old, kind)))
            copy = partial(_copy_file, old_store, new_store, kind)
            for start in range(0, len(hashes), _BATCH):
                missing += filter(None, pool.map(copy, hashes[start : start + _BATCH]))
    if missing and not skip_damaged:
        raise BuilderError(
            "The catalogue was not copied, as the old store does not match it.",
            lines=missing,
            hint="Restore these files from a backup, or do without them with --skip-damaged.",
        )
    new_store.set_owner(farm_id)
    rows = _copy_catalogue(old, new, farm_id, is_there=new_id == farm_id)
    return Copied(rows, count - len(missing), missing)


def _id_once_stopped(database: Database) -> str:
    with database.read() as connection:
        if names := sorted({slot.worker for slot in heartbeats.alive(connection)}):
            raise UsageError(
                f"Workers are running on {database.address}: {', '.join(names)}.",
                hint="Stop them. One that was killed counts as running for `worker-timeout`.",
            )
        return str(connection.execute(identity.select()).one().id)


def _copy_file(old: Store, new: Store, kind: FileKind, sha256: str) -> str | None:
    """Make the new store hold a file, as read back from it. Return why the old one cannot."""
    with suppress(NotStored):
        new.check(kind, sha256)
        return None
    with tempfile.TemporaryDirectory() as folder:
        try:
            path = old.download(kind, sha256, Path(folder, sha256))
        except NotStored:
            return f"{old.address(kind, sha256)} is missing or damaged."
        new.put(kind, path)
    new.check(kind, sha256)
    return None


def _copy_catalogue(old: Database, new: Database, farm_id: str, *, is_there: bool) -> int:
    queue = Queue.open(new)
    with new.write(may_pause=True) as writer, old.read() as reader:
        if not is_there:
            for table in _TABLES:
                for batch in _batches(reader, table):
                    writer.execute(table.insert(), batch)
                _continue_numbering(writer, table)
            _fill_queue(writer, queue)
        writer.execute(identity.update(), {"id": farm_id, "has_store": True})
        count = 0
        for table in _TABLES:
            if (summary := _summary(reader, table)) != _summary(writer, table):
                raise BuilderError(
                    f"The table `{table.name}` differs between {old.address} and {new.address}.",
                    hint="One farm has been used since it was copied. Go on with that one, or copy "
                    "again to an empty database.",
                )
            count += summary[0]
    return count


def _batches(connection: sa.Connection, table: sa.Table) -> Iterator[list[dict[str, object]]]:
    # In the order of the keys, since a rebuild's row refers to an earlier one.
    query = table.select().order_by(*table.primary_key).execution_options(yield_per=_BATCH)
    for rows in connection.execute(query).partitions():
        yield [row._asdict() for row in rows]


def _summary(connection: sa.Connection, table: sa.Table) -> tuple[int, int]:
    """Count a table's rows and add up their hashes, as two databases may sort them differently."""
    count = total = 0
    for batch in _batches(connection, table):
        count += len(batch)
        encoded = (msgspec.json.encode(row, order="sorted") for row in batch)
        total += sum(int.from_bytes(hashlib.sha256(each).digest()) for each in encoded)
    return count, total


def _continue_numbering(connection: sa.Connection, table: sa.Table) -> None:
    """Move PostgreSQL's sequence past the ids that were copied. SQLite needs no telling."""
    column = table.autoincrement_column
    if column is not None and connection.dialect.name == "postgresql":
        sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))


def _fill_queue(connection: sa.Connection, queue: Queue) -> None:
    """Make DBOS's entries anew from the catalogue, since its tables differ between databases."""
    active = jobs.select().where(jobs.c.state.in_(ACTIVE)).order_by(jobs.c.since)
    for job in connection.execute(active).all():
        entry, name = QueueEntry(job.id, job.turn), QueueName(Kind(job.kind), job.target)
        delay = max(0, (job.since - now()).total_seconds())
        queue.put(connection, entry, name, priority=job.priority, delay=delay)
    for row in connection.execute(
        applications.select().where(applications.c.due.is_not(None))
    ).all():
        queue.put_tree(connection, row.id, row.target, is_named=not row.automatic, delay=0)
