"""An export: one tar file with a record or a wheel folder and, by hash, every file that they pin.

It has `record.json` and `record.intoto.jsonl`, or a folder's files below `wheelhouse/`; then
`files/SHA256`.
"""

import errno
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause, UsageError
from builder.records.folder import ENVELOPE_SUFFIX
from builder.settings import Settings
from builder.util.archives import ARCHIVE_ERRORS, tar_members
from builder.util.files import atomic_write
from builder.util.text import format_size

RECORD = "record.json"
FOLDER = "wheelhouse"
_FILES = "files/"
_NAME_ERRORS = (errno.EEXIST, errno.EISDIR, errno.ENAMETOOLONG, errno.ENOTDIR)
_NAMED = re.compile(
    rf"record(\.json|{re.escape(ENVELOPE_SUFFIX)})|{FOLDER}(/[^/\0.][^/\0]{{0,200}}){{1,3}}"
)


@dataclass(frozen=True)
class Location:
    """A record or a wheel folder that can be read, wherever it came from."""

    path: Path
    shown: Path
    """What messages call it."""
    beside: Path
    """The folder in which its wheels may be."""
    packed: frozenset[str] = frozenset()
    """The hashes of the files that came with it in an export."""

    def of(self, path: Path) -> "Location":
        """Return the location of a file in this folder."""
        return Location(path, self.shown / path.relative_to(self.path), path.parent)


@contextmanager
def open_location(path: Path, cache: Cache, settings: Settings) -> Iterator[Location]:
    """Open a record, a wheel folder, or an export of either, whose inputs go into the cache."""
    if not _is_archive(path):
        yield Location(path, path, path if path.is_dir() else path.parent)
        return
    with cache.scratch("import") as folder:
        packed = _unpack(path, folder, cache, settings)
        if (folder / RECORD).is_file():
            yield Location(folder / RECORD, path, path.parent, packed)
        elif (folder / FOLDER).is_dir():
            yield Location(folder / FOLDER, path, folder / FOLDER)
        else:
            raise UsageError(f"{path} is not an archive from `builder export`.")


def write_archive(path: Path, named: Mapping[str, Path], files: Iterable[Path]) -> None:
    """Pack `named` under their keys, and then `files`, which the cache names by their hashes."""
    by_hash = sorted({_FILES + file.name: file for file in files}.items())
    with atomic_write(path) as output, tarfile.open(fileobj=output, mode="w") as tar:
        for name, file in (*named.items(), *by_hash):
            member = tarfile.TarInfo(name)
            member.size = file.stat().st_size
            with file.open("rb") as content:
                tar.addfile(member, content)


def is_export(path: Path) -> bool:
    """Say whether `write_archive` wrote this file."""
    with suppress(*ARCHIVE_ERRORS, OSError), tarfile.open(path, "r:") as tar:
        # A tar of the user's own wheel folder has such names too, but with times.
        return all(
            not each.mtime and (_NAMED.fullmatch(each.name) or each.name.startswith(_FILES))
            for each in tar
        ) and bool(tar.getmembers())
    return False


def _is_archive(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(262)
    except OSError:
        return False
    return start[257:] == b"ustar" or start.startswith((b"\x1f\x8b", b"\xfd7zXZ"))


def _unpack(path: Path, folder: Path, cache: Cache, settings: Settings) -> frozenset[str]:
    """Put the named members into `folder`, and the others into the cache. Return their hashes."""
    hashes: set[str] = set()
    is_ours, total = False, 0
    hint = "Export it again, and check that it is copied whole."
    try:
        for count, (member, opened) in enumerate(tar_members(path)):
            if (total := total + member.size) > settings.max_disk or count > settings.max_members:
                limits = f"{format_size(settings.max_disk)} or {settings.max_members} members"
                message = f"{path} unpacks to over {limits}."
                raise BuildFailure(Cause.LIMIT, message, hint="Raise --max-disk or --max-members.")
            is_named = bool(_NAMED.fullmatch(member.name))
            is_ours |= is_named
            if not (is_ours and member.isreg() and not member.issparse() and (content := opened())):
                continue
            place = folder / (member.name if is_named else "file")
            place.parent.mkdir(parents=True, exist_ok=True)
            with place.open("wb") as file:
                shutil.copyfileobj(content, file)
            if not is_named:
                hashes.add(sha256 := cache.add_file(place, move=True).name)
                if _FILES + sha256 != member.name:
                    raise UsageError(f"{path} is damaged at {member.name:.80}.", hint=hint)
    except (*ARCHIVE_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, *_NAME_ERRORS):
            raise
        raise UsageError(f"{path} is cut short or damaged: {error!s:.80}.", hint=hint) from None
    return frozenset(hashes)
