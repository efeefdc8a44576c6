"""Unpacks an archive, such as an sdist. Nothing in it can write, or link, outside its folder."""

import calendar
import errno
import os
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from builder.errors import BuildFailure, Cause
from builder.settings import Settings
from builder.util.archives import (
    ARCHIVE_ERRORS,
    Opener,
    TooManyMembers,
    is_zip,
    list_zip,
    open_member,
    tar_members,
)
from builder.util.files import walk
from builder.util.text import format_size
from builder.util.trees import make_folder

EARLIEST = calendar.timegm((1980, 1, 2, 0, 0, 0))
"""Zip files, and so many build backends, cannot hold an earlier time."""
_LATEST = 2**31 - 1
_DEEPEST = 200
# Real sdists shrink to a few percent at best. Only a bomb gets past this, once it is large.
_BOMB_RATIO, _BOMB_SIZE = 200, 256 * 10**6
_NAME_ERRORS = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP, None)

_Kind = Literal["file", "folder", "symlink", "hardlink", "special"]


@dataclass(frozen=True)
class _Member:
    name: str
    kind: _Kind
    size: int
    executable: bool
    mtime: float
    link: str
    open: Opener


def unpack(archive: Path, filename: str, destination: Path, settings: Settings) -> int:
    """Unpack to `destination`, without the top folder. Gives the time of the newest file."""
    folder = make_folder(destination.with_name("unpacking"))
    try:
        symlinks, newest = _extract(archive, filename, folder, settings)
        for path, link in symlinks.items():
            if not os.path.lexists(path):
                path.symlink_to(link)
        tops = [path for path in folder.iterdir() if path.name != "__MACOSX"]
        tops = [path for path in tops if not path.name.startswith("._")]
        top = tops[0] if len(tops) == 1 and tops[0].is_dir() and tops[0] not in symlinks else folder
        for path, link in symlinks.items():
            if not _stays_inside(top, path):
                name = str(path.relative_to(folder))
                raise _bad(filename, f"the link {name!r} leads out of it, to {link!r}")
    except TooManyMembers as error:
        raise _bad(filename, str(error)) from None
    except (*ARCHIVE_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NAME_ERRORS:
            raise
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(":")
        raise _bad(filename, f"it is damaged or is no archive ({reason:.200})") from None
    top.rename(destination)
    shutil.rmtree(folder, ignore_errors=True)
    folders = (entry.path for entry in walk(destination) if entry.is_dir(follow_symlinks=False))
    for each in (str(destination), *folders):
        _set_time(each, newest)
    return newest


def _extract(
    archive: Path, filename: str, folder: Path, settings: Settings
) -> tuple[dict[Path, str], int]:
    """Write all but the symbolic links, so that nothing is ever written through one."""
    symlinks = {}
    newest, size = EARLIEST, 0
    bomb = max(_BOMB_SIZE, _BOMB_RATIO * archive.stat().st_size)
    members = _zip_members(archive, settings) if is_zip(archive) else _tar_members(archive)
    for count, member in enumerate(members, 1):
        # The sdist format has leading slashes dropped from names, though not from links.
        path = _place(folder, member.name.lstrip("/"), filename)
        original = _place(folder, member.link, filename) if member.kind == "hardlink" else None
        if original and not original.is_file():
            raise _bad(filename, f"{member.name!r} is a hard link to nothing in it")
        size += original.stat().st_size if original else member.size
        if count > settings.max_members:
            raise TooManyMembers(settings.max_members)
        if size > settings.max_unpacked_size:
            limit = format_size(settings.max_unpacked_size)
            raise _bad(filename, f"it unpacks to over {limit} (--max-unpacked-size)")
        if size > bomb and settings.max_unpacked_size == Settings().max_unpacked_size:
            problem = f"it unpacks to over {_BOMB_RATIO} times its size, like a bomb"
            raise _bad(filename, f"{problem} (set --max-unpacked-size to allow that)")
        if member.kind == "special":
            raise _bad(filename, f"{member.name!r} is a device or a pipe")
        make_folder(path if member.kind == "folder" else path.parent)
        if member.kind == "symlink":
            if not member.link:
                raise _bad(filename, f"{member.name!r} is a link to nothing")
            symlinks[path] = member.link
        elif member.kind != "folder" and path != original:
            content = original.open("rb") if original else member.open()
            assert content
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file, 1 << 20)
            path.chmod(0o755 if member.executable else 0o644)
            mtime = int(min(max(member.mtime, EARLIEST), _LATEST))
            _set_time(path, mtime)
            newest = max(newest, mtime)
    return symlinks, newest


def _set_time(path: Path | str, mtime: int) -> None:
    # make and ninja never finish with a file from the future.
    os.utime(path, (min(mtime, int(time.time())),) * 2)


def _place(folder: Path, name: str, filename: str) -> Path:
    parts = name.split("/")
    if name.startswith("/") or ".." in parts:
        raise _bad(filename, f"the path {name!r:.200} leads out of it")
    if len(parts) > _DEEPEST:
        raise _bad(filename, f"it has a path of over {_DEEPEST} folders")
    return folder.joinpath(*parts)


def _stays_inside(top: Path, link: Path) -> bool:
    """Whether following `link` never steps above `top`, which is about to be renamed."""
    here, pending = link.parent, [link.name]
    for _ in range(_DEEPEST * 10):
        if not pending or not here.is_relative_to(top):
            break
        part = pending.pop()
        if part == "..":
            here = here.parent
        elif not (here / part).is_symlink():
            here /= part
        elif (destination := os.readlink(here / part)).startswith("/"):
            return False
        else:
            pending += reversed(destination.split("/"))
    return here.is_relative_to(top) and not pending


def _tar_members(archive: Path) -> Iterator[_Member]:
    for info, reader in tar_members(archive):
        kinds: dict[_Kind, bool] = {
            "file": info.isreg(),
            "folder": info.isdir(),
            "symlink": info.issym(),
            "hardlink": info.islnk(),
            "special": True,
        }
        kind = next(kind for kind, applies in kinds.items() if applies)
        executable = bool(info.mode & 0o111)
        yield _Member(info.name, kind, info.size, executable, info.mtime, info.linkname, reader)


def _zip_members(archive: Path, settings: Settings) -> Iterator[_Member]:
    with archive.open("rb") as file, list_zip(file, settings.max_members) as zip_file:
        for info in zip_file.infolist():
            mode = info.external_attr >> 16
            name = info.filename.replace("\\", "/")
            year, month, *rest = info.date_time
            mtime = calendar.timegm((year, min(max(month, 1), 12), *rest))
            member = partial(
                _Member,
                name,
                size=info.file_size,
                executable=stat.S_ISREG(mode) and bool(mode & 0o111),
                mtime=mtime,
                open=partial(open_member, zip_file, info),
            )
            if stat.S_ISLNK(mode):
                with open_member(zip_file, info) as link:
                    yield member(kind="symlink", link=os.fsdecode(link.read(4096)))
            else:
                yield member(kind="folder" if name.endswith("/") else "file", link="")


def _bad(filename: str, problem: str) -> BuildFailure:
    return BuildFailure(
        Cause.BAD_SDIST,
        f"{filename} cannot be unpacked safely: {problem}.",
        hint="Try another release, or tell the package's authors.",
    )
