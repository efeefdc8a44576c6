"""Strangers' tar and zip files, read in bounded memory."""

import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

ARCHIVE_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, struct.error),
    *(EOFError, IndexError, OverflowError, RuntimeError, ValueError),
)
"""What a damaged archive raises, besides an OSError without an errno."""
BOUNDED_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""zipfile cannot bound what bzip2 or LZMA data expands to."""

_LARGEST_HEADER = 1 << 20
_LONGEST_NAME = 4096
_DIRECTORY_ENTRY = b"PK\x01\x02"
_BYTES_PER_ENTRY = 512

Opener = Callable[[], IO[bytes] | None]


class TooManyMembers(Exception):
    def __init__(self, max_members: int) -> None:
        super().__init__(f"it has over {max_members} members (--max-members)")


def is_zip(path: Path) -> bool:
    # zipfile looks only at the end, where a tar file may well hold a zip file.
    with path.open("rb") as file:
        return file.read(2) == b"PK" and zipfile.is_zipfile(file)


def list_zip(file: IO[bytes], max_members: int) -> zipfile.ZipFile:
    """Raises TooManyMembers before their list can fill the memory. `file` is left open."""
    guarded = _GuardedZip(file, max_members)
    archive = zipfile.ZipFile(guarded)
    guarded.guarding = False
    return archive


def open_member(archive: zipfile.ZipFile, name: str | zipfile.ZipInfo) -> IO[bytes]:
    info = archive.getinfo(name) if isinstance(name, str) else name
    if info.compress_type not in BOUNDED_ZIP_METHODS:
        raise ValueError("a member is compressed by another method than deflate")
    # Seeking to a wild offset would fail with an OSError, as if the host were at fault.
    if not 0 <= info.header_offset < archive.start_dir:
        raise ValueError("a member lies outside it")
    return archive.open(info)


def tar_members(path: Path) -> Iterator[tuple[tarfile.TarInfo, Opener]]:
    """Each member, and what opens it if it is a regular file."""
    with tarfile.open(path, encoding="utf-8", tarinfo=_BoundedHeader) as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
            if info.size < 0 or tar.offset < info.offset_data:
                raise ValueError("a member has a negative size")
            if max(len(info.name), len(info.linkname)) > _LONGEST_NAME:
                raise ValueError("a name is too long")
            yield info, partial(tar.extractfile, info)


class _GuardedZip:
    """Looks at the table of contents on its way to zipfile, which makes an object of each entry.

    The count that an archive declares is no help: zipfile ignores it.
    """

    def __init__(self, file: IO[bytes], max_members: int) -> None:
        self._file = file
        self._max_members = max_members
        self.guarding = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1, /) -> bytes:
        if not self.guarding:
            return self._file.read(size)
        if size <= self._max_members * _BYTES_PER_ENTRY + 2**17:
            data = self._file.read(size)
            entries = data.count(_DIRECTORY_ENTRY) if data.startswith(_DIRECTORY_ENTRY) else 0
            if entries <= self._max_members:
                return data
        raise TooManyMembers(self._max_members)


class _BoundedHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tarfile: tarfile.TarFile) -> "_BoundedHeader":
        # tarfile reads an extended header whole, however large it claims to be.
        reader = tarfile.fileobj
        tarfile.fileobj = _SmallReads(reader)  # type: ignore[assignment]
        try:
            return super().fromtarfile(tarfile)
        finally:
            tarfile.fileobj = reader


class _SmallReads:
    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self._left = _LARGEST_HEADER

    def __getattr__(self, name: str) -> object:
        return getattr(self._reader, name)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._left:
            raise ValueError("a header is too large")
        self._left -= size
        data: bytes = self._reader.read(size)
        return data
