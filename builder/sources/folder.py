"""Sdists and project folders on this machine."""

import io
import os
import re
import stat
import tarfile
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from builder.cache.unpack import EARLIEST
from builder.errors import UsageError
from builder.sources.ignored import GitFiles, is_secret
from builder.util.metadata import parse_headers
from builder.util.text import without_credentials
from builder.util.userfiles import read_text

_LEFTOVER = re.compile(
    r"(.*/)?(__pycache__|\.hg|\.svn|\.tox|\.nox|\.mypy_cache|\.pytest_cache)"
    r"|dist/[^/]+\.(whl|tar\.gz|zip|egg)|wheelhouse|\.ruff_cache|\.hypothesis|build/(lib|(lib|temp|bdist)\.[^/]+)"
)
_GIT_CONFIG = re.compile(r"(.*/)?\.git/(modules/.+/)?config")
_GIT_SECRET = re.compile(r"(?i)\s*(extraheader|helper|\w*(password|token))\s*=")
ASKS_GIT = re.compile(r"setuptools.scm|hatch.vcs|versioneer|versioningit|\bpbr\b|\"scm\"|dunamai")
_NAME_IN = {
    "setup.py": r"""\bsetup\([^()]{0,2000}?\bname ?= ?["']([\w.-]+)["']""",
    "setup.cfg": r"(?m)^\[metadata\][^\[]{0,2000}?^name ?= ?([\w.-]+)",
}
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def reads_git(folder: Path) -> bool:
    """Whether the project takes its version from a git repository that it has."""
    files = [folder / name for name in PROJECT_FILES if (folder / name).is_file()]
    return (folder / ".git").is_dir() and any(ASKS_GIT.search(read_text(f)) for f in files)


@dataclass
class Packed:
    """What was noticed while packing a folder, as paths within it."""

    ignored: list[str] = field(default_factory=list)
    """Files and folders that were packed, although git ignores them."""
    secrets: list[str] = field(default_factory=list)
    """Ignored files that were left out."""


def pack(folder: Path, archive: Path, left_out: Collection[Path]) -> Packed:
    """Pack a project into a tar whose bytes follow from its files' names and contents alone."""
    if not any((folder / name).is_file() for name in PROJECT_FILES[:2]):
        raise UsageError(f"{folder} is not a Python project: it has no pyproject.toml or setup.py.")
    return pack_any(folder, archive, left_out)


def pack_any(folder: Path, archive: Path, left_out: Collection[Path]) -> Packed:
    """Pack a folder as `pack` does, whether or not it is a project."""
    git, packed = GitFiles(archive.parent), Packed()
    git.add(folder)
    skipped = {*left_out, *([] if reads_git(folder) else [folder / ".git"])}

    def files_in(parent: Path, *, leftover: bool) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            name = str(path.relative_to(folder))
            is_leftover = leftover or _is_leftover(path, name)
            if path in skipped or (is_leftover and path not in git.tracked):
                continue
            if git.ignores(path) and is_secret(path):
                packed.secrets.append(name)
                continue
            yield path
            if path.is_dir() and not path.is_symlink():
                if os.path.lexists(path / ".git"):
                    git.add(path)
                yield from files_in(path, leftover=is_leftover)
            elif git.ignores(path):
                top = min(git.ignored.intersection((path, *path.parents)))
                shown = f"{top.relative_to(folder)}{'' if top == path else '/'}"
                if shown not in packed.ignored[-1:]:
                    packed.ignored.append(shown)

    with tarfile.open(archive, "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
        for path in files_in(folder, leftover=False):
            _add(tar, path, str(path.relative_to(folder)))
    return packed


def _is_leftover(path: Path, name: str) -> bool:
    """Say whether a tool left this. What setuptools built for the host would reach the wheel."""
    if name == "dist" and path.is_dir():  # A front end may be there too.
        names = {f"dist/{each.name}" for each in path.iterdir()} - {"dist/.gitignore"}
        return all(map(_LEFTOVER.fullmatch, names))
    return bool(_LEFTOVER.fullmatch(name)) or os.path.exists(path / "pyvenv.cfg")


def _add(tar: tarfile.TarFile, path: Path, name: str) -> None:
    info = tarfile.TarInfo(f"project/{name}")
    info.mtime = EARLIEST
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        info.type, info.linkname = tarfile.SYMTYPE, os.readlink(path)
        tar.addfile(info)
    elif stat.S_ISDIR(mode):
        info.type = tarfile.DIRTYPE
        tar.addfile(info)
    elif stat.S_ISREG(mode) and _GIT_CONFIG.fullmatch(name):
        lines = without_credentials(read_text(path)).splitlines(keepends=True)
        content = "".join(line for line in lines if not _GIT_SECRET.match(line)).encode()
        info.size = len(content)
        tar.addfile(info, io.BytesIO(content))
    elif stat.S_ISREG(mode):
        info.size, info.mode = path.stat().st_size, 0o755 if mode & 0o100 else 0o644
        with path.open("rb") as file:
            tar.addfile(info, file)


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
