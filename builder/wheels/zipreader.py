"""An untrusted zip file, read within limits."""

import calendar
import errno
import io
import itertools
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

from builder.errors import BuildFailure, Cause
from builder.settings import Settings
from builder.util.archives import BOUNDED_ZIP_METHODS, TooManyMembers, list_zip
from builder.util.text import format_size

_LONGEST_PATH = 2048
_LONGEST_PART = 255
_ENCRYPTED = 0x41
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OverflowError,
    ValueError,
)


def bad_wheel(filename: str, problem: str) -> BuildFailure:
    return BuildFailure(Cause.BAD_WHEEL, f"{filename:.255} is not a sound wheel: {problem}.")


class ZipReader:
    """The files of an archive, under names that are safe to write below any folder."""

    def __init__(self, archive: zipfile.ZipFile, filename: str) -> None:
        self.filename = filename
        self._archive = archive
        self._members = _checked_members(archive, filename)
        self.names = tuple(self._members)

    def size(self, name: str) -> int:
        return self._members[name].file_size

    def time(self, name: str) -> int:
        return calendar.timegm(self._members[name].date_time)

    def is_executable(self, name: str) -> bool:
        return bool(self._members[name].external_attr >> 16 & 0o111)

    def open(self, name: str) -> BinaryIO:
        with _as_bad_wheel(self.filename):
            return io.BufferedReader(
                _Member(self._archive.open(self._members[name]), self.filename)
            )


@contextmanager
def open_zip(file: BinaryIO | Path, filename: str, settings: Settings) -> Iterator[zipfile.ZipFile]:
    """Open an archive whose table of contents is within the limits. `file` is left open."""
    with ExitStack() as stack:
        stream = stack.enter_context(file.open("rb")) if isinstance(file, Path) else file
        try:
            with _as_bad_wheel(filename):
                archive = stack.enter_context(list_zip(stream, settings.max_members))
        except TooManyMembers:
            raise BuildFailure(
                Cause.LIMIT,
                f"{filename} lists more than the limit of {settings.max_members} members allows.",
                hint="Raise --max-members if that is expected.",
            ) from None
        if sum(info.file_size for info in archive.infolist()) > settings.max_unpacked_size:
            raise BuildFailure(
                Cause.LIMIT,
                f"{filename} unpacks to more than {format_size(settings.max_unpacked_size)}.",
                hint="Raise --max-unpacked-size if that is expected.",
            )
        yield archive


class _Member(io.RawIOBase):
    def __init__(self, stream: IO[bytes], filename: str) -> None:
        self._stream = stream
        self._filename = filename

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _as_bad_wheel(self._filename):
            data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()


@contextmanager
def _as_bad_wheel(filename: str) -> Iterator[None]:
    try:
        yield
    except (*_ZIP_ERRORS, OSError) as error:
        # A wild offset makes seek() fail with EINVAL. Any other OSError is the host's.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        detail = str(error) or "it ends early"
        raise bad_wheel(filename, f"the zip archive is damaged ({detail:.200})") from None


def _checked_members(archive: zipfile.ZipFile, filename: str) -> dict[str, zipfile.ZipInfo]:
    members: dict[str, zipfile.ZipInfo] = {}
    for info in archive.infolist():
        # Unlike `filename`, this is the same in every version of Python.
        spelling = info.orig_filename
        if problem := _fault_of(info):
            raise bad_wheel(filename, f"its member {spelling!r:.200} {problem}")
        if spelling.endswith("/"):
            continue  # pip installs no folder entry, empty or not
        name = "/".join(part for part in spelling.split("/") if part not in ("", "."))
        # Backends do add a file twice when two of a project's patterns match it.
        twin = members.get(name, info)
        if (twin.CRC, twin.file_size) != (info.CRC, info.file_size):
            raise bad_wheel(filename, f"it has two different members named {name!r:.200}")
        members[name] = info
    in_tree_order = sorted(members, key=lambda name: name.replace("/", "\0"))
    for name, following in itertools.pairwise(in_tree_order):
        if following.startswith(f"{name}/"):
            raise bad_wheel(filename, f"{name!r:.200} is both a file and a folder")
    return members


def _fault_of(info: zipfile.ZipInfo) -> str | None:
    name = info.orig_filename
    parts = name.split("/")
    if name.startswith("/") or ".." in parts:
        return "would be installed outside its folder"
    if "\\" in name or "\0" in name or parts[-1] == "." or not name:
        return "has a name that is no portable path"
    if len(name.encode()) > _LONGEST_PATH or max(len(p.encode()) for p in parts) > _LONGEST_PART:
        return "has too long a name"
    if stat.S_ISLNK(info.external_attr >> 16):
        return "is a link"
    if info.flag_bits & _ENCRYPTED:
        return "is encrypted"
    if info.compress_type not in BOUNDED_ZIP_METHODS:
        return "is compressed by another method than deflate"
    return None
