"""Requirements from a `pylock.toml`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.pylock import Package, PackageSdist, PackageWheel, Pylock, PylockValidationError
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.filenames import version_in
from builder.index.links import Link
from builder.index.urls import filename_of, shown, url_of
from builder.resolve.entries import Entry, Selection
from builder.resolve.formats.common import (
    archive_reference,
    checkable_hashes,
    git_reference,
    make_entry,
    settled,
)
from builder.resolve.formats.contents import FileContents


def read_pylock(path: Path, data: Mapping[str, Any], selection: Selection) -> FileContents:
    """List the lock's packages. The groups of `selection` come on top of its default groups."""
    try:
        lock = Pylock.from_dict(data)
        hash((lock.requires_python, *(each.requires_python for each in lock.packages)))
    except PylockValidationError as error:
        problem = shown(error.message.partition("\n")[0])
        place = f" in {error.context}" if error.context else ""
        raise UsageError(f"{path} is not a valid lock file: {problem}{place}.") from None
    except ValueError:  # Hashing parses the versions, and Python refuses a very long number.
        raise UsageError(f"{path} has an invalid requires-python.") from None
    defaults = set(map(canonicalize_name, lock.default_groups or ()))
    entries = []
    for position, package in enumerate(lock.packages):
        own = package.marker
        marker = own and settled(own, selection.extras, selection.groups | defaults)
        entry = _entry(package, path.parent, f"{path}: packages[{position}]", marker)
        entries.append(replace(entry, written_marker=own, is_locked=True))
    return FileContents(
        path,
        entries,
        is_lock=True,
        offered=Selection.of(lock.extras or (), [*(lock.dependency_groups or ()), *defaults]),
        requires_python=[lock.requires_python] if lock.requires_python else [],
        environments=list(lock.environments or ()),
    )


def _entry(package: Package, folder: Path, origin: str, marker: Marker | None) -> Entry:
    files = [_link(each, folder) for each in (package.sdist, *(package.wheels or ())) if each]
    if archive := package.archive:
        url = _location(archive.path, archive.url, folder)
        files = [
            Link(href=url, filename=filename_of(url), hashes=archive.hashes, size=archive.size)
        ]
    try:
        hashes = checkable_hashes(package.name, [file.hashes for file in files])
        wanted = _wanted(package, files, folder)
    except UsageError as error:
        return make_entry(package.name, error, origin, marker=marker)
    return replace(
        make_entry(package.name, wanted, origin, marker=marker),
        hashes=hashes,
        files=tuple(files),
        index=package.index,
        requires_python=package.requires_python,
        editable=bool(package.directory and package.directory.editable),
    )


def _wanted(package: Package, files: list[Link], folder: Path) -> str | Path:
    if vcs := package.vcs:
        if vcs.type != "git":
            raise UsageError(
                f"{package.name} comes from a repository that is not git's.",
                hint="Check it out and name the folder.",
            )
        url = _location(vcs.path, vcs.url, folder)
        return git_reference(url, vcs.commit_id, vcs.subdirectory)
    if package.directory:
        return folder / package.directory.path / (package.directory.subdirectory or "")
    if package.archive:
        return archive_reference(files[0].url, package.archive.subdirectory)
    return f"=={package.version or version_in(files[0].filename, package.name)}"


def _link(file: PackageSdist | PackageWheel, folder: Path) -> Link:
    return Link(
        href=_location(file.path, file.url, folder),
        filename=file.name or filename_of(file.path or file.url or ""),
        hashes={name.lower(): value.lower() for name, value in file.hashes.items()},
        size=file.size,
        upload_time=file.upload_time.isoformat() if file.upload_time else None,
    )


def _location(path: str | None, url: str | None, folder: Path) -> str:
    """Prefer the path. A lock that was copied without its files still has the URL."""
    if path and (not url or os.path.exists(folder / path)):
        return url_of(folder / path)
    return url or ""
