"""Sdists and project folders on this machine."""

import os
import re
import stat
import tarfile
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from builder.errors import UsageError
from builder.sources.unpack import EARLIEST
from builder.util.metadata import parse_headers
from builder.util.userfiles import read_text

_LEFT_OUT = {"__pycache__", ".hg", ".svn", ".tox", ".nox", ".mypy_cache", ".pytest_cache"}
_LEFT_OUT_AT_TOP = {"dist", "wheelhouse", ".ruff_cache", ".hypothesis"}
_ASKS_GIT = re.compile(r"setuptools.scm|hatch.vcs|versioneer|versioningit|\bpbr\b|\"scm\"|dunamai")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def reads_git(folder: Path) -> bool:
    """Whether the project takes its version from a git repository that it has."""
    files = [folder / name for name in _PROJECT_FILES if (folder / name).is_file()]
    return (folder / ".git").is_dir() and any(_ASKS_GIT.search(read_text(f)) for f in files)


def pack(folder: Path, archive: Path, left_out: Collection[Path]) -> None:
    """Pack a project into a tar whose bytes follow from its files' names and contents alone."""
    if not any((folder / name).is_file() for name in _PROJECT_FILES[:2]):
        raise UsageError(f"{folder} is not a Python project: it has no pyproject.toml or setup.py.")
    skipped = {*left_out, *(folder / name for name in _LEFT_OUT_AT_TOP)}
    if not reads_git(folder):
        skipped.add(folder / ".git")
    # What setuptools left from a build for the host would end up in the wheel.
    skipped.update(*(folder.glob(f"build/{name}*") for name in ("lib", "temp.", "bdist.")))
    with tarfile.open(archive, "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
        for path in _project_files(folder, skipped):
            info = tarfile.TarInfo(f"project/{path.relative_to(folder)}")
            info.mtime = EARLIEST
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                info.type, info.linkname = tarfile.SYMTYPE, os.readlink(path)
                tar.addfile(info)
            elif stat.S_ISDIR(mode):
                info.type = tarfile.DIRTYPE
                tar.addfile(info)
            elif stat.S_ISREG(mode):
                info.size, info.mode = path.stat().st_size, 0o755 if mode & 0o100 else 0o644
                with path.open("rb") as file:
                    tar.addfile(info, file)


def _project_files(folder: Path, skipped: Collection[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path in skipped or path.name in _LEFT_OUT or os.path.exists(path / "pyvenv.cfg"):
            continue
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from _project_files(path, skipped)


def guess_identity(path: Path) -> tuple[str, Version | None]:
    """A name and version to go by until the build backend has given its own."""
    stem = re.sub(r"\.(tar(\.\w+)?|t[gbx]z2?|zip)$", "", path.name)
    match = re.fullmatch(r"(.+?)-(\d.*)", stem)
    name, version = match.groups() if match else (stem, "")
    if (path / "PKG-INFO").is_file():
        headers = parse_headers(read_text(path / "PKG-INFO").encode())
        name, version = headers.get("Name", name), headers.get("Version", version)
    if (path / "pyproject.toml").is_file():
        with suppress(ValueError, AttributeError, RecursionError):
            project = tomllib.loads(read_text(path / "pyproject.toml")).get("project", {})
            name, version = project.get("name", name), project.get("version", version)
    try:
        name = canonicalize_name(str(name), validate=True)
    except InvalidName:
        name = "unknown"
    try:
        return name, Version(str(version))
    except ValueError:
        return name, None
