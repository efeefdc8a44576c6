"""An exported record: one tar file with the record and, by hash, every file that it pins."""

import io
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import UsageError
from builder.records.model import Record
from builder.records.storage import LARGEST_RECORD, encode_record, parse_record
from builder.util.archives import ARCHIVE_ERRORS, tar_members
from builder.util.files import atomic_write

_RECORD = "record.json"
_FILES = "files/"


def write_archive(path: Path, record: Record, files: Iterable[Path]) -> None:
    """`files` are in the cache, and so named by their hashes."""
    with atomic_write(path) as output, tarfile.open(fileobj=output, mode="w") as tar:
        text = encode_record(record)
        tar.addfile(_member(_RECORD, len(text)), io.BytesIO(text))
        for file in sorted(set(files), key=lambda file: file.name):
            with file.open("rb") as content:
                tar.addfile(_member(_FILES + file.name, file.stat().st_size), content)


def is_archive(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(262)
    except OSError:
        return False
    return start[257:] == b"ustar" or start.startswith((b"\x1f\x8b", b"\xfd7zXZ"))


def import_archive(path: Path, cache: Cache) -> Record:
    """Put an archive's files into the cache. Their names in it are never used as paths."""
    record = None
    hint = "Export it again, and check that it is copied whole."
    try:
        with cache.scratch("import") as folder:
            for member, opened in tar_members(path):
                content = opened() if member.isreg() and not member.issparse() else None
                if content and member.name == _RECORD:
                    record = parse_record(content.read(LARGEST_RECORD), path)
                elif content and record:
                    with (folder / "file").open("wb") as file:
                        shutil.copyfileobj(content, file)
                    if _FILES + cache.add_file(folder / "file", move=True).name != member.name:
                        raise UsageError(f"{path} is damaged at {member.name:.80}.", hint=hint)
    except (*ARCHIVE_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise UsageError(f"{path} is cut short or damaged: {error!s:.80}.", hint=hint) from None
    if record is None:
        raise UsageError(f"{path} is not an archive from `builder export`.")
    return record


def _member(name: str, size: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size = size
    return member
