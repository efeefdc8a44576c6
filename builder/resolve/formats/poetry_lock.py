"""Requirements from a `poetry.lock`. It has the names and hashes of files, but not their URLs."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import UsageError
from builder.index.filenames import parse_version
from builder.index.pins import pinned_version
from builder.platforms import Platform
from builder.resolve.entries import Entry, Selection, holds
from builder.resolve.formats.common import (
    archive_reference,
    by_normal_name,
    check_locked,
    checkable_hashes,
    git_reference,
    make_entry,
    parse_marker,
    settled,
    split_hash,
)
from builder.resolve.formats.contents import FileContents
from builder.resolve.formats.poetry_tables import (
    dependencies_in,
    extra_members,
    python_ranges,
    version_ranges,
)
from builder.resolve.formats.pyproject import Project
from builder.util.userfiles import convert, read_toml

_WITH_MARKERS = "2.1"
_VERSIONS = ("1.1", "2.0", _WITH_MARKERS)
_RELOCK = "Run `poetry lock` again."


class _PoetryFile(msgspec.Struct, frozen=True, rename="kebab"):
    hash: str


class _PoetrySource(msgspec.Struct, frozen=True):
    type: str = "legacy"
    url: str = ""
    reference: str | None = None
    resolved_reference: str | None = None
    subdirectory: str | None = None


class _PoetryPackage(msgspec.Struct, frozen=True, rename="kebab"):
    name: str
    version: str
    groups: tuple[str, ...] = ("main",)
    markers: str | dict[str, str] = ""
    files: tuple[_PoetryFile, ...] = ()
    source: _PoetrySource = _PoetrySource()
    dependencies: dict[str, Any] = {}
    extras: dict[str, tuple[str, ...]] = {}


class _PoetryMetadata(msgspec.Struct, frozen=True, rename="kebab"):
    python_versions: str = "*"
    files: dict[str, tuple[_PoetryFile, ...]] = {}
    """Where version 1.1 has them."""


class _PoetryLock(msgspec.Struct, frozen=True, rename="kebab"):
    metadata: _PoetryMetadata
    package: tuple[_PoetryPackage, ...] = ()
    extras: dict[str, Any] = {}


def read_poetry_lock(path: Path, data: Mapping[str, Any], selection: Selection) -> FileContents:
    metadata = data.get("metadata")
    version = metadata.get("lock-version", "none") if isinstance(metadata, dict) else "none"
    if version not in _VERSIONS:
        raise UsageError(
            f"{path} is a poetry.lock of version {version!s:.20},"
            f" and only {', '.join(_VERSIONS)} are known.",
            hint="Name the requirements file that `poetry export` writes.",
        )
    lock = convert(data, _PoetryLock, path)
    beside = path.with_name("pyproject.toml")
    project = Project(beside, read_toml(beside)) if os.path.isfile(beside) else None
    if version != _WITH_MARKERS and not project:
        raise UsageError(
            f"{path} is of version {version}, which does not say what the project needs.",
            hint="Put its pyproject.toml beside it, or lock it again with Poetry 2.",
        )
    packages = _Graph(path, lock, selection)

    def choose(platform: Platform) -> list[Entry]:
        asked = project.entries(selection, platform) if project else []
        asked = [entry for entry in asked if entry.applies(platform)]
        entries = (
            packages.marked() if version == _WITH_MARKERS else packages.reached(asked, platform)
        )
        check_locked(asked, _versions(entries, platform), path, _RELOCK)
        return entries

    groups = {"main", *(group for package in lock.package for group in package.groups)}
    offered = Selection.of(lock.extras, groups)
    return FileContents(
        path,
        choose=choose,
        is_lock=True,
        offered=offered | project.offered if project else offered,
        requires_python=python_ranges(lock.metadata.python_versions, path),
    )


def _versions(entries: Sequence[Entry], platform: Platform) -> dict[str, str | None]:
    """Map what a target gets to its version, where that comes from an index."""
    pins = {
        e.project or "": pinned_version(_ranges_of(e)[0]) for e in entries if e.applies(platform)
    }
    return {name: str(version) if version else None for name, version in pins.items()}


class _Graph:
    def __init__(self, path: Path, lock: _PoetryLock, selection: Selection) -> None:
        self._path = path
        self._lock = lock
        self._selection = selection
        self._old_files = by_normal_name(lock.metadata.files)
        self._positions: dict[str, list[int]] = {}
        for position, package in enumerate(lock.package):
            self._positions.setdefault(canonicalize_name(package.name), []).append(position)

    def marked(self) -> list[Entry]:
        """List the packages of the chosen groups, each with the marker that the lock gives it."""
        entries = []
        for position, package in enumerate(self._lock.package):
            markers = package.markers
            texts = [
                markers if isinstance(markers, str) else markers.get(group, "")
                for group in package.groups
                if canonicalize_name(group) in {"main", *self._selection.groups}
            ]
            if texts:
                either = " or ".join(f"({text})" for text in dict.fromkeys(texts))
                marker = parse_marker(either, self._origin(position)) if all(texts) else None
                entries.append(self._entry(position, marker))
        return entries

    def reached(self, asked: Sequence[Entry], platform: Platform) -> list[Entry]:
        """Follow the dependencies from the project's own, in a lock that has no markers."""
        # Where a name is locked twice, what asks for it decides. A narrower one starts again.
        constraints: dict[str, list[list[SpecifierSet]]] = {}
        while True:
            before = sum(map(len, constraints.values()))
            seen: set[tuple[int, str]] = set()
            pending = deque((e.project, _ranges_of(e), e.extras) for e in asked if e.project)
            while pending:
                name, ranges, extras = pending.popleft()
                if ranges not in constraints.setdefault(name, []):
                    constraints[name].append(ranges)
                position = self._best(name, constraints[name])
                for extra in ("", *map(canonicalize_name, extras)):
                    if (position, extra) not in seen:
                        seen.add((position, extra))
                        pending += self._dependencies(position, extra, platform)
            if before == sum(map(len, constraints.values())):
                return [self._entry(at, None) for at in sorted({at for at, _ in seen})]

    def _dependencies(
        self, position: int, extra: str, platform: Platform
    ) -> Iterator[tuple[str, list[SpecifierSet], frozenset[str]]]:
        package = self._lock.package[position]
        listed = extra_members(by_normal_name(package.extras).get(extra, ()))
        table = f"{self._origin(position)}.dependencies"
        for name, dependency, origin in dependencies_in(package.dependencies, table):
            name, marker = canonicalize_name(name), dependency.marker(origin)
            if (not dependency.optional or name in listed) and (
                not marker or holds(settled(marker, [extra]), platform, origin)
            ):
                yield name, version_ranges(dependency.version, origin), frozenset(dependency.extras)

    def _best(self, name: str, constraints: Sequence[Sequence[SpecifierSet]]) -> int:
        positions = self._positions.get(name)
        if not positions:
            raise UsageError(f"{self._path} needs {name}, and lacks it.", hint=_RELOCK)

        def merit(position: int) -> tuple[int, Version]:
            return sum(self._fits(position, each) for each in constraints), self._version(position)

        return max(positions, key=merit)

    def _fits(self, position: int, ranges: Sequence[SpecifierSet]) -> bool:
        return any(each.contains(self._version(position), prereleases=True) for each in ranges)

    def _version(self, position: int) -> Version:
        if version := parse_version(self._lock.package[position].version):
            return version
        raise UsageError(f"{self._origin(position)} has an invalid version.", hint=_RELOCK)

    def _origin(self, position: int) -> str:
        return f"{self._path}: package[{position}]"

    def _entry(self, position: int, own: Marker | None) -> Entry:
        package, origin = self._lock.package[position], self._origin(position)
        files = package.files or self._old_files.get(canonicalize_name(package.name), ())
        marker = own and settled(own, self._selection.extras)
        try:
            hashes = checkable_hashes(package.name, [split_hash(file.hash) for file in files])
            wanted = self._wanted(package)
        except UsageError as error:
            return make_entry(package.name, error, origin, marker=marker)
        return replace(
            make_entry(package.name, wanted, origin, marker=marker),
            hashes=hashes,
            index=package.source.url or None if package.source.type == "legacy" else None,
            written_marker=own,
            is_locked=True,
        )

    def _wanted(self, package: _PoetryPackage) -> str | Path:
        source = package.source
        match source.type:
            case "legacy":
                return f"=={package.version}"
            case "git":
                commit = source.resolved_reference or source.reference
                return git_reference(source.url, commit, source.subdirectory)
            case "url":
                return archive_reference(source.url, source.subdirectory)
            case "directory" | "file":
                return self._path.parent / source.url / (source.subdirectory or "")
        raise UsageError(
            f"{package.name} has a kind of source that is not supported.",
            hint="Give it a `path`, and lock again.",
        )


def _ranges_of(entry: Entry) -> list[SpecifierSet]:
    return [entry.spec.specifier if isinstance(entry.spec, Requirement) else SpecifierSet()]
