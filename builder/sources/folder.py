"""Sdists and project folders on this machine."""

import os
import re
import stat
import tarfile
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from builder.cache.unpack import EARLIEST
from builder.errors import UsageError
from builder.records.folder import outputs_in
from builder.settings import Settings
from builder.sources.git_command import BareRepository, require_git
from builder.sources.history import (
    NAMES_A_PLUGIN,
    PROJECT_FILES,
    add_history,
    asks_git,
    recent_objects,
)
from builder.sources.work_tree import GitFiles, WorkTree, is_secret
from builder.util.metadata import parse_headers
from builder.util.text import decode, printable
from builder.util.userfiles import read_text

_LEFTOVER = re.compile(
    r"(.*/)?(__pycache__|\.git|\.hg|\.svn|\.tox|\.nox|\.mypy_cache|\.pytest_cache)"
    r"|(dist|wheelhouse)/[^/]+\.(whl|tar\.gz|zip|egg)|\.ruff_cache|\.hypothesis"
    r"|build/(lib|(lib|temp|bdist)\.[^/]+)"
)
_NAME_IN = {
    "setup.py": r"""\bsetup\([^()]{0,2000}?\bname ?= ?["']([\w.-]+)["']""",
    "setup.cfg": r"(?m)^\[metadata\][^\[]{0,2000}?^name ?= ?([\w.-]+)",
}


@dataclass
class Packed:
    """What was noticed while packing a folder. Paths are within it, and a folder's ends in `/`."""

    ignored: list[str] = field(default_factory=list)
    """What was packed, although git ignores it."""
    untracked: list[str] = field(default_factory=list)
    """What else was packed that git does not track. Outside a checkout, only plain secrets."""
    secrets: list[str] = field(default_factory=list)
    """Ignored files that were left out."""
    commit: str | None = None
    """The commit, if the folder is a clean checkout of it."""
    has_history: bool = False
    subdirectory: str | None = None
    """Where the project is in the archive, if the repository above it had to be packed."""


def pack(folder: Path, archive: Path, settings: Settings) -> Packed:
    """Pack a project into a tar whose bytes follow from its files' names and contents alone.

    A project that may ask git for its version gets its repository's tracked files and history too.
    """
    if not any((folder / name).is_file() for name in PROJECT_FILES[:2]):
        raise UsageError(f"{folder} is not a Python project: it has no pyproject.toml or setup.py.")
    files, work_tree = _Files(folder, archive.parent, settings), WorkTree.around(folder)
    paths, packed = list(files.below(folder)), files.packed
    names = {str(path.relative_to(folder)) for path in paths if path.is_file()}

    def read(name: str) -> str:
        return decode((folder / name).read_bytes())

    project_files = names.intersection(PROJECT_FILES)
    if (folder / ".git").exists() and any(NAMES_A_PLUGIN.search(read(n)) for n in project_files):
        require_git()
    if work_tree and not packed.untracked and work_tree.matches(folder):
        packed.commit = work_tree.commit
    with _new_tar(archive) as tar:
        if work_tree and asks_git(names, read):
            _add_repository(tar, work_tree, files, paths)
        else:
            _add_files(tar, folder, paths)
    return packed


def pack_any(folder: Path, archive: Path, settings: Settings) -> Packed:
    """Pack the files of a folder as `pack` does, whether or not it is a project."""
    files = _Files(folder, archive.parent, settings)
    with _new_tar(archive) as tar:
        _add_files(tar, folder, list(files.below(folder)))
    return files.packed


class _Files:
    """Chooses the files of a folder that belong to its project."""

    def __init__(self, folder: Path, scratch: Path, settings: Settings) -> None:
        self.folder, self.scratch, self.packed = folder, scratch, Packed()
        self._git = GitFiles(scratch)
        self._git.add(folder)
        own = (settings.cache_dir, settings.log, settings.sign_key)
        self.never = {path.resolve() for path in own if path}
        self._wheel_dir = settings.wheel_dir.resolve()
        places = {self._wheel_dir, folder / "wheelhouse"}
        self._outputs = {
            path for place in places if place.is_relative_to(folder) for path in outputs_in(place)
        }

    def below(self, parent: Path, *, leftover: bool = False) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            name = str(path.relative_to(self.folder))
            is_leftover = leftover or path in self._outputs or _is_leftover(path, name)
            if path in self.never or (is_leftover and path not in self._git.tracked):
                continue
            if self._git.ignores(path) and is_secret(path):
                self.packed.secrets.append(printable(name))
            elif path.is_dir() and not path.is_symlink():
                if os.path.lexists(path / ".git"):
                    self._git.add(path)
                inner = list(self.below(path, leftover=is_leftover))
                # A folder that only holds outputs would make each run's source differ.
                if inner or not (any(path.iterdir()) or self._wheel_dir.is_relative_to(path)):
                    yield from (path, *inner)
            else:
                if path not in self._git.tracked:
                    self._note(path)
                yield path

    def _note(self, path: Path) -> None:
        """Add a file that git does not track, or the folder that holds it, to `packed`."""
        git, inside = self._git, [p for p in (path, *path.parents) if self.folder in p.parents]
        if git.ignores(path):
            names, top = self.packed.ignored, min(git.ignored.intersection(inside), default=path)
        elif git.is_checkout:
            names, top = self.packed.untracked, min(set(inside) - git.tracked)
        elif secret := next(filter(is_secret, inside), None):
            names, top = self.packed.untracked, secret
        else:
            return
        shown = printable(f"{top.relative_to(self.folder)}{'' if top == path else '/'}")
        if shown not in names[-1:]:
            names.append(shown)


def _add_repository(
    tar: tarfile.TarFile, work_tree: WorkTree, files: _Files, paths: list[Path]
) -> None:
    """Add the project's `paths` in their place, the other tracked files, and a `.git`."""
    top, folder, packed = work_tree.top, files.folder, files.packed
    others = GitFiles(files.scratch)
    if top != folder:
        others.add(top)
        packed.subdirectory = str(folder.relative_to(top))
    outside = (p for p in others.tracked - files.never - {top} if folder not in p.parents)
    _add_files(tar, top, sorted({*paths, *filter(os.path.lexists, outside)}))
    git = BareRepository(files.scratch / "history.git")
    staged, own_files = work_tree.copy_into(git)
    # The user's own rules for ignoring are not in the copy, and these files would make it dirty.
    ignored = (f"/{os.path.join(packed.subdirectory or '', name)}\n" for name in packed.ignored)
    own_files["info/exclude"] = os.fsencode("".join(ignored))
    objects = [*staged, *recent_objects(git, work_tree.commit)]
    add_history(tar, _member, git, work_tree.commit, objects, own_files)
    packed.has_history = True


def _is_leftover(path: Path, name: str) -> bool:
    """Say whether a tool left this. What setuptools built for the host would reach the wheel."""
    if name == "dist" and path.is_dir():  # A front end may be there too.
        names = {f"dist/{each.name}" for each in path.iterdir()} - {"dist/.gitignore"}
        return all(map(_LEFTOVER.fullmatch, names))
    return bool(_LEFTOVER.fullmatch(name)) or os.path.exists(path / "pyvenv.cfg")


def _new_tar(archive: Path) -> tarfile.TarFile:
    return tarfile.open(archive, "w", format=tarfile.PAX_FORMAT, encoding="utf-8")


def _member(name: str, size: int = 0, kind: bytes = tarfile.REGTYPE) -> tarfile.TarInfo:
    member = tarfile.TarInfo(f"project/{name}")
    member.mtime, member.size, member.type = EARLIEST, size, kind
    return member


def _add_files(tar: tarfile.TarFile, top: Path, paths: list[Path]) -> None:
    for path in paths:
        member, status = _member(str(path.relative_to(top))), path.lstat()
        if stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
            tar.addfile(member)
        elif stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
            tar.addfile(member)
        elif stat.S_ISREG(status.st_mode):
            member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
            with path.open("rb") as file:
                tar.addfile(member, file)


def guess_identity(path: Path) -> tuple[str, Version | None]:
    """A name and version to go by until the build backend has given its own."""
    stem = re.sub(r"\.(tar(\.\w+)?|t[gbx]z2?|zip)$", "", path.name)
    match = re.fullmatch(r"(.+?)-(\d.*)", stem)
    name, version = match.groups() if match else (stem, "")
    for file, pattern in _NAME_IN.items():
        if (path / file).is_file() and (found := re.search(pattern, read_text(path / file))):
            name = found[1]
    if (path / "PKG-INFO").is_file():
        headers = parse_headers(read_text(path / "PKG-INFO").encode())
        name, version = headers.get("Name", name), headers.get("Version", version)
    if (path / "pyproject.toml").is_file():
        with suppress(ValueError, AttributeError, RecursionError):
            tables = tomllib.loads(read_text(path / "pyproject.toml"))
            project = tables.get("project") or tables.get("tool", {}).get("poetry", {})
            name, version = project.get("name", name), project.get("version", version)
    try:
        name = canonicalize_name(str(name), validate=True)
    except InvalidName:
        name = "unknown"
    try:
        return name, Version(str(version))
    except ValueError:
        return name, None
