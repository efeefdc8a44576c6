"""Share the build requirements that one worker built with all the others."""

import logging
from dataclasses import dataclass
from pathlib import Path

from builder.errors import BuilderError
from builder.farm.db.database import Database, insert, now
from builder.farm.db.schema import shared_wheels
from builder.farm.store.files import FileKind, Store
from builder.records.model import Record
from builder.records.storage import encode_record, parse_record

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FarmWheels:
    """Implement the pipeline's `SharedWheels`. A fault here costs a second build, never a job."""

    database: Database
    store: Store

    def get(self, key: str, folder: Path) -> tuple[Record, Path] | None:
        try:
            with self.database.read() as connection:
                query = shared_wheels.select().where(shared_wheels.c.key == key)
                if (row := connection.execute(query).first()) is None:
                    return None
            record = parse_record(self.store.read(FileKind.RECORDS, row.record_sha256), key)
            if record.wheel is None:
                return None
            wheel = folder / record.wheel.filename
            return record, self.store.download(FileKind.WHEELS, row.sha256, wheel)
        except BuilderError as error:
            log.warning("Cannot fetch a shared build requirement: %s", error)
            return None

    def put(self, key: str, record: Record, wheel: Path) -> None:
        try:
            row = {
                "sha256": self.store.put(FileKind.WHEELS, wheel),
                "record_sha256": self.store.put(FileKind.RECORDS, encode_record(record)),
                "added": now(),
            }
            with self.database.write() as connection:
                statement = insert(connection, shared_wheels).values(key=key, **row)
                connection.execute(
                    statement.on_conflict_do_update(index_elements=["key"], set_=row)
                )
        except BuilderError as error:
            log.warning("Cannot share %s: %s", wheel.name, error)
