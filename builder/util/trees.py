"""Folders put together from hard links, and paths followed as a guest would follow them."""

import errno
import os
import shutil
from pathlib import Path

from builder.util.files import walk

_MOST_LINKS = 40


def resolve_inside(root: Path, path: str) -> Path:
    """Follow every link in `path` as if `root` were `/`. The result is always below `root`."""
    resolved: list[str] = []
    pending = path.split("/")[::-1]
    links = 0
    while pending:
        part = pending.pop()
        if part == "..":
            del resolved[-1:]
        elif part not in ("", "."):
            here = root.joinpath(*resolved, part)
            if not here.is_symlink():
                resolved.append(part)
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            destination = os.readlink(here)
            if destination.startswith("/"):
                resolved.clear()
            pending += destination.split("/")[::-1]
    return root.joinpath(*resolved)


def make_folder(path: Path) -> Path:
    """A folder whose mode owes nothing to the user's umask."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)
    return path


def vacate(root: Path, path: str) -> Path:
    """Make room for a new file at `path` below `root`, leaving a hard-linked old one untouched."""
    folder, _, name = path.rpartition("/")
    place = make_folder(resolve_inside(root, folder)) / name
    place.unlink(missing_ok=True)
    return place


def put_file(root: Path, path: str, content: str | bytes, mode: int = 0o644) -> Path:
    place = vacate(root, path)
    place.write_bytes(content.encode() if isinstance(content, str) else content)
    place.chmod(mode)
    return place


def link_tree(source: Path, root: Path, below: str = "") -> list[str]:
    """Add what `source` holds to `root`, by hard links. Later files win. Lists the files."""
    start = len(os.fspath(source))
    folders = {"": os.fspath(make_folder(resolve_inside(root, below)))}
    files = []
    for entry in walk(source):
        relative = entry.path[start:]
        place = f"{folders[relative.rpartition('/')[0]]}/{entry.name}"
        if not entry.is_dir(follow_symlinks=False):
            files.append(below + relative)
            _link(entry, place)
        elif os.path.islink(place):
            folders[relative] = os.fspath(make_folder(resolve_inside(root, below + relative)))
        else:
            folders[relative] = os.fspath(make_folder(Path(place)))
    return files


def _link(entry: os.DirEntry[str], place: str) -> None:
    if os.path.lexists(place):
        # As in dpkg, a folder stays. So does a file that has met its own pre-/usr-merge alias.
        is_link = os.path.islink(place)
        if not is_link and (entry.is_symlink() or os.path.isdir(place)):
            return
        os.unlink(place)
    if entry.is_symlink():
        os.symlink(os.readlink(entry.path), place)
    elif entry.is_file():
        try:
            os.link(entry.path, place)
        except OSError as error:
            if error.errno not in (errno.EMLINK, errno.EPERM, errno.EOPNOTSUPP):
                raise
            shutil.copy2(entry.path, place)
