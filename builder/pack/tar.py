"""Tar files whose bytes depend only on the names, contents and execute bits of what they hold."""

import lzma
import os
import tarfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, cast

from zlib_ng import gzip_ng

from builder.cache.unpack import EARLIEST
from builder.util.archives import ARCHIVE_ERRORS

_HEADER = {"comment": "Packed by builder"}


def write_tar(folder: Path, path: Path) -> None:
    """Pack what is in `folder`. The name of `path` says whether to compress, and how."""
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("wb"))
        if path.suffix in (".gz", ".tgz"):
            packer = gzip_ng.GzipNGFile("", "wb", 6, file, mtime=0)  # type: ignore[no-untyped-call]
            file = cast("IO[bytes]", stack.enter_context(packer))
        elif path.suffix == ".xz":
            file = stack.enter_context(lzma.open(file, "wb"))
        with tarfile.open(fileobj=file, mode="w", encoding="utf-8", pax_headers=_HEADER) as tar:
            for name in sorted(os.listdir(folder)):
                tar.add(folder / name, name, filter=_normalised)


def is_our_tar(path: Path) -> bool:
    with suppress(OSError, *ARCHIVE_ERRORS), tarfile.open(path) as tar:
        return tar.pax_headers == _HEADER
    return False


def _normalised(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    member.mtime = EARLIEST
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member
