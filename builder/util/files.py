"""File operations that survive a crash or an untrusted neighbour."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from builder.errors import MAKE_ROOM, BuildFailure, Cause
from builder.util.text import format_size

_NEARLY_FULL = 5 * 10**6


def read_start(path: Path, most: int = 10**7) -> bytes:
    """Return the first bytes of a regular file, or nothing for any other."""
    if not os.path.isfile(path):
        return b""
    with path.open("rb") as file:
        return file.read(most)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        # A failed write names no file, and the partial one's name would tell nobody anything.
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def atomic_copy(source: Path, destination: Path) -> None:
    with source.open("rb") as reader, atomic_write(destination) as writer:
        shutil.copyfileobj(reader, writer, 1 << 20)


def open_untrusted(folder: Path, name: str, *, limit: int, cause: Cause) -> BinaryIO:
    """Open a regular file that a build left below `folder`, following no link on the way."""
    parts = name.split("/")
    try:
        if {"", ".", ".."} & set(parts):
            raise ValueError
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        for part in parts:
            parent = descriptor
            try:
                # O_NONBLOCK: opening a pipe would otherwise wait for a writer.
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                descriptor = os.open(part, flags, dir_fd=parent)
            finally:
                os.close(parent)
    except (OSError, ValueError):
        raise BuildFailure(cause, f"The build left no regular file named {name!r:.200}.") from None
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and status.st_size <= limit:
        return os.fdopen(descriptor, "rb")
    os.close(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise BuildFailure(cause, f"The build left {name!r}, which is not a regular file.")
    raise BuildFailure(
        Cause.LIMIT, f"The build's {name!r} is over the limit of {format_size(limit)}."
    )


def remove_tree(path: Path) -> None:
    """Remove a folder, however a build left it."""
    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        import subprocess

        # These two cope with closed folders and with any depth, and follow no links.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, "--", path], capture_output=True, check=False)


def walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Everything below `folder`, parents first and in a fixed order, following no links."""
    pending = [os.fspath(folder)]
    while pending:
        try:
            with os.scandir(pending.pop()) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            continue
        yield from entries
        pending += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))


def require_room(folder: Path) -> None:
    """Programs that meet a full disk often say something else, or go on with less."""
    total, _, free = shutil.disk_usage(folder)
    if total and free < _NEARLY_FULL:  # Some file systems state no size.
        message = f"The cache's disk is full: {format_size(free)} free."
        raise BuildFailure(Cause.HOST, message, hint=MAKE_ROOM)


def disk_usage(folder: Path) -> int:
    """Bytes that the files below `folder` take up, while they may come and go."""
    total = 0
    for entry in walk(folder):
        with suppress(OSError):
            total += entry.stat(follow_symlinks=False).st_blocks * 512
    return total
