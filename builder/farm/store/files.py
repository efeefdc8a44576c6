"""Keep the farm's files in a folder or an S3 bucket. Each is named by its hash for good."""

import gzip
import hashlib
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from builder.errors import BuilderError, UsageError
from builder.farm.config import FarmConfig
from builder.farm.db.database import Database, Row
from builder.farm.db.schema import identity
from builder.farm.store import bucket
from builder.util.files import atomic_write, sha256_of

OWNER = "farm-id"

_CHUNK = 1 << 20


class FileKind(StrEnum):
    """Name a folder of the store."""

    WHEELS = "wheels"
    METADATA = "metadata"
    RECORDS = "records"
    PROVENANCE = "provenance"
    BILLS = "bills"
    LOGS = "logs"
    """Compressed with gzip."""


class StoreUnavailable(BuilderError):
    """Report that the store cannot be used for now."""

    exit_status = 3


class NotStored(StoreUnavailable):
    """Report that the store works, but lacks a file or has it damaged."""


class Store:
    """Write, read and delete stored files by their sha256."""

    def __init__(self, config: FarmConfig) -> None:
        self.location = locate(config)
        self._objects: LocalStore | S3Store
        self._uploads: LocalStore | S3Store
        with self._explained():
            if isinstance(self.location, Path):
                if config.store is None:
                    config.dir.mkdir(0o700, parents=True, exist_ok=True)
                self.location.mkdir(0o700, parents=True, exist_ok=True)
                self._objects = self._uploads = LocalStore(self.location)
            else:
                self._objects, self._uploads = bucket.connect(self.location, config)

    def put(self, kind: FileKind, content: Path | bytes) -> str:
        """Store something durably, and return its sha256. It appears whole, or not at all."""
        if isinstance(content, Path):
            sha256 = sha256_of(content)
        else:
            sha256 = hashlib.sha256(content).hexdigest()
        self._write(_key(kind, sha256), content)
        return sha256

    def put_log(self, log: Path) -> str:
        with tempfile.NamedTemporaryFile(dir=log.parent) as packed, log.open("rb") as plain:
            with gzip.GzipFile("", "wb", 6, packed, mtime=0) as writer:
                shutil.copyfileobj(plain, writer, _CHUNK)
            packed.flush()
            return self.put(FileKind.LOGS, Path(packed.name))

    def chunks(
        self, kind: FileKind, sha256: str, span: tuple[int, int] | None = None
    ) -> Iterator[bytes]:
        """Stream a file, or its bytes from `span[0]` up to `span[1]`. A missing one raises here."""
        key = _key(kind, sha256)
        with self._explained():
            result = self._objects.get(key, options={"range": span} if span else None)

        def stream() -> Iterator[bytes]:
            with self._explained():
                yield from map(bytes, result.stream(_CHUNK))

        return stream()

    def checked_chunks(self, kind: FileKind, sha256: str) -> Iterator[bytes]:
        """Stream a file, and check its hash. Damage raises before the last chunk."""
        chunks = self.chunks(kind, sha256)

        def stream() -> Iterator[bytes]:
            digest, held = hashlib.sha256(), b""
            for chunk in chunks:
                if held:
                    yield held
                digest.update(held := chunk)
            if digest.hexdigest() != sha256:
                problem = f"{self.address(kind, sha256)} is damaged."
                raise NotStored(problem, hint="Restore it from a backup.")
            yield held

        return stream()

    def read(self, kind: FileKind, sha256: str) -> bytes:
        return b"".join(self.checked_chunks(kind, sha256))

    def check(self, kind: FileKind, sha256: str) -> None:
        """Read a file to its end. Raises NotStored if it is missing or damaged."""
        for _ in self.checked_chunks(kind, sha256):
            pass

    def open_log(self, sha256: str) -> gzip.GzipFile:
        return gzip.GzipFile(fileobj=_Reader(self.chunks(FileKind.LOGS, sha256)))

    def download(self, kind: FileKind, sha256: str, destination: Path) -> Path:
        with atomic_write(destination) as file:
            file.writelines(self.checked_chunks(kind, sha256))
        return destination

    def address(self, kind: FileKind, sha256: str) -> str:
        return f"{self.location}/{_key(kind, sha256)}"

    def inventory(self, kind: FileKind) -> Iterator[tuple[str, int, datetime]]:
        """List the hash, size and time of writing of every file of a kind."""
        with self._explained():
            for batch in self._objects.list(kind.value, chunk_size=1000):
                for item in batch:
                    sha256 = item["path"].rpartition("/")[2]
                    if item["path"] == _key(kind, sha256):
                        yield sha256, item["size"], item["last_modified"]

    def delete(self, kind: FileKind, sha256: str) -> None:
        # A folder, unlike a bucket, minds that another `prune` came first.
        with suppress(NotStored), self._explained():
            self._objects.delete(_key(kind, sha256))

    def delete_unfinished(self, before: datetime) -> Iterator[int]:
        """Delete the files that killed workers left half written in a folder. Yield their sizes."""
        # obstore writes to NAME#NUMBER first, and never lists such a file.
        paths = self.location.glob("*/*/*#*") if isinstance(self.location, Path) else ()
        for path in paths:
            with suppress(NotStored), self._explained():
                if (status := path.stat()).st_mtime < before.timestamp():
                    path.unlink()
                    yield status.st_size

    def owner(self) -> str | None:
        """Read the id of the farm whose store this is."""
        try:
            with self._explained():
                return bytes(self._objects.get(OWNER).bytes()).decode(errors="replace").strip()
        except NotStored:
            return None

    def set_owner(self, farm_id: str) -> None:
        self._write(OWNER, f"{farm_id}\n".encode())

    def _write(self, key: str, content: Path | bytes) -> None:
        with self._explained():
            size = content.stat().st_size if isinstance(content, Path) else len(content)
            # A worker that is cut off then gives up its job in seconds, at the build's log.
            (self._objects if size <= bucket.SMALL_UPLOAD else self._uploads).put(key, content)
            if isinstance(self.location, Path):
                # The catalogue must not outlive, in a power cut, a file that it lists.
                _flush(self.location / key, (self.location / key).parent)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            kind = NotStored if isinstance(error, FileNotFoundError) else StoreUnavailable
            reason = str(error).strip().partition("\n")[0]
            raise kind(
                f"Cannot use the store {self.location}: {reason}",
                hint="Check the `store` setting and, for a bucket, the `s3-*` settings.",
            ) from None


def locate(config: FarmConfig) -> Path | str:
    """Return the store's folder, or its bucket's URL."""
    if config.store is None:
        return config.dir.absolute() / "store"
    if "://" not in config.store:
        return Path(config.store).expanduser().absolute()
    if not re.fullmatch(r"s3://[\w.-]+(/[^/@?#]+)*/*", config.store, re.ASCII):
        raise UsageError(
            "The `store` setting is neither a folder nor an S3 bucket.",
            hint="Write a path, or s3://BUCKET/PREFIX with the keys in the `s3-*` settings.",
        )
    return config.store.rstrip("/")


def _key(kind: FileKind, sha256: str) -> str:
    return f"{kind}/{sha256[:2]}/{sha256}"


def _flush(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _Reader(io.RawIOBase):
    """Present chunks as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if size := self._chunk.readinto(buffer):
            return size
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.readinto(buffer)


def open_store(config: FarmConfig, database: Database, *, claim: bool = True) -> Store:
    """Open the catalogue's own store. The first that is opened with `claim` becomes that.

    With another store, a worker would list wheels that no server has. With another catalogue,
    `prune` would find every wheel unneeded.
    """
    store = Store(config)
    with database.read() as connection:
        farm = connection.execute(identity.select()).one()
    if claim and not farm.has_store:
        with database.write() as connection:
            farm = connection.execute(identity.select().with_for_update()).one()
            check_identity(farm, store)
            store.set_owner(farm.id)
            connection.execute(identity.update().values(has_store=True))
    else:
        check_identity(farm, store)
    return store


def check_identity(farm: Row, store: Store) -> None:
    """Refuse a store that is not that of `farm`, the row of `identity`.

    A missing bucket, or an empty mount point, has no owner.
    """
    owner = store.owner()
    if owner not in (farm.id, None):
        raise UsageError(
            f"The store {store.location} belongs to another farm than this database.",
            hint="Check the `database` and `store` settings.",
        )
    if farm.has_store and owner is None:
        raise UsageError(
            f"{store.location} is not this farm's store: it has no file `{OWNER}`.",
            hint="Give every machine the same `store` setting. To move one, copy all of it.",
        )
