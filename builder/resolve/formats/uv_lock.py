"""Requirements from a `uv.lock`: the packages that `uv sync --no-default-groups` would install."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import msgspec

from builder.errors import UsageError
from builder.index.links import Link
from builder.index.urls import filename_of, is_remote, url_of
from builder.platforms import Platform
from builder.resolve.entries import Entry, Selection, holds
from builder.resolve.formats.common import (
    archive_reference,
    check_locked,
    checkable_hashes,
    git_reference,
    make_entry,
    parse_marker,
    parse_python,
    settled,
    split_hash,
)
from builder.resolve.formats.contents import FileContents
from builder.resolve.formats.pyproject import Project, project_at
from builder.util.userfiles import convert

_VERSION = 1
_RELOCK = "Run `uv lock` again."


class _Edge(msgspec.Struct, frozen=True, rename="kebab"):
    """A dependency. It has a version and a source only where the name is locked twice."""

    name: str
    version: str | None = None
    source: dict[str, str] | None = None
    marker: str | None = None
    extra: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    """The spelling of the manifest and of `requires-dist`, which also have these two."""
    specifier: str = ""
    git: str = ""


class _UvFile(msgspec.Struct, frozen=True, rename="kebab"):
    url: str | None = None
    path: str | None = None
    filename: str | None = None
    hash: str | None = None
    size: int | None = None
    upload_time: str | None = None


class _Declared(msgspec.Struct, frozen=True, rename="kebab"):
    """What a local project's pyproject.toml said when it was locked."""

    requires_dist: tuple[_Edge, ...] = ()
    provides_extras: tuple[str, ...] = ()
    requires_dev: dict[str, tuple[_Edge, ...]] = {}


class _UvPackage(msgspec.Struct, frozen=True, rename="kebab"):
    name: str
    source: dict[str, str]
    version: str | None = None
    resolution_markers: tuple[str, ...] = ()
    dependencies: tuple[_Edge, ...] = ()
    optional_dependencies: dict[str, tuple[_Edge, ...]] = {}
    dev_dependencies: dict[str, tuple[_Edge, ...]] = {}
    sdist: _UvFile | None = None
    wheels: tuple[_UvFile, ...] = ()
    metadata: _Declared = _Declared()

    @property
    def folder(self) -> str | None:
        kinds = ("editable", "directory", "virtual")
        return next((self.source[kind] for kind in kinds if kind in self.source), None)


class _Manifest(msgspec.Struct, frozen=True, rename="kebab"):
    """What belongs to no package: a script's requirements, or a bare workspace's groups."""

    members: tuple[str, ...] = ()
    requirements: tuple[_Edge, ...] = ()
    dependency_groups: dict[str, tuple[_Edge, ...]] = {}
    overrides: tuple[_Edge, ...] = ()
    excludes: tuple[str, ...] = ()
    build_constraints: tuple[_Edge, ...] = ()


class _ConflictItem(msgspec.Struct, frozen=True, rename="kebab"):
    package: str
    extra: str | None = None
    group: str | None = None

    @property
    def as_extra(self) -> str:
        """The name by which markers ask for it."""
        kind = "extra" if self.extra else "group" if self.group else "project"
        parts = (kind, str(len(self.package)), self.package, self.extra or self.group)
        return "-".join(filter(None, parts))


class _UvLock(msgspec.Struct, frozen=True, rename="kebab"):
    requires_python: str = ""
    supported_markers: tuple[str, ...] = ()
    conflicts: tuple[tuple[_ConflictItem, ...], ...] = ()
    manifest: _Manifest = _Manifest()
    package: tuple[_UvPackage, ...] = ()


def read_uv_lock(path: Path, data: Mapping[str, Any], selection: Selection) -> FileContents:
    if data.get("version") != _VERSION or "distribution" in data:
        raise UsageError(
            f"{path} is a uv.lock of version {data.get('version')!r:.20},"
            f" and only version {_VERSION} is known.",
            hint="Name the file that `uv export -o pylock.toml` writes.",
        )
    lock = convert(data, _UvLock, path)
    graph = _Graph(path, lock, selection)
    markers = (parse_marker(text, path) for text in lock.supported_markers)
    return FileContents(
        path,
        choose=graph.entries,
        is_lock=True,
        offered=graph.offered(),
        overridden=graph.overridden,
        build_constraints=[_constraint(each, path) for each in lock.manifest.build_constraints],
        requires_python=[parse_python(lock.requires_python, path)],
        environments=list(filter(None, markers)),
    )


def _changes(project: Project, asked: Iterable[Entry], then: _Declared) -> Iterator[str]:
    """Describe changes to a project that the locked versions do not show."""
    edges = [*then.requires_dist, *(edge for group in then.requires_dev.values() for edge in group)]
    for entry in asked if edges else ():
        own = [edge for edge in edges if edge.name == entry.project]
        if gained := Selection.of(entry.extras).extras.difference(*(edge.extras for edge in own)):
            yield f"{project.name} now needs {entry.project}[{','.join(sorted(gained))}]"
        revisions = project.uv.git_revisions(entry.project or "")
        locked = [parse_qs(edge.git.partition("?")[2]) for edge in own if edge.git]
        if revisions - {
            value for options in locked for values in options.values() for value in values
        }:
            yield f"{project.name} now takes {entry.project} from another revision"
    if (declared := project.dependency_names()) is not None:
        for edge in (each for each in then.requires_dist if each.name not in declared):
            yield f"{project.name} no longer needs {edge.name}"


def _constraint(edge: _Edge, path: Path) -> Entry:
    origin = f"{path}: manifest.build-constraints"
    return make_entry(edge.name, edge.specifier, origin, marker=parse_marker(edge.marker, origin))


class _Graph:
    """The lock's packages, and the way from the project to those that a target needs."""

    def __init__(self, path: Path, lock: _UvLock, selection: Selection) -> None:
        self._path = path
        self._lock = lock
        self._selection = selection
        manifest = lock.manifest
        self.overridden = frozenset(
            {*(edge.name for edge in manifest.overrides), *manifest.excludes}
        )
        self._positions: dict[str, list[int]] = {}
        for position, package in enumerate(lock.package):
            self._positions.setdefault(package.name, []).append(position)
        members = [each for each in lock.package if each.name in lock.manifest.members]
        self._roots = [each for each in lock.package if each.folder in (".", "")] or members
        if lock.package and not (self._roots or lock.manifest != _Manifest()):
            raise UsageError(f"{path} does not say which project it locks.", hint=_RELOCK)

    def offered(self) -> Selection:
        extras, groups = set[str](), set(self._lock.manifest.dependency_groups)
        for root in self._roots:
            extras.update(root.optional_dependencies, root.metadata.provides_extras)
            groups.update(root.dev_dependencies, root.metadata.requires_dev)
        return Selection.of(extras, groups)

    def entries(self, platform: Platform) -> list[Entry]:
        chosen = {
            item.as_extra
            for root in self._roots
            for item in (
                _ConflictItem(root.name),
                *(_ConflictItem(root.name, extra=extra) for extra in self._selection.extras),
                *(_ConflictItem(root.name, group=group) for group in self._selection.groups),
            )
        }
        # An extra may turn on another, on which the markers of other edges depend.
        while True:
            reached = self._walk(platform, chosen)
            more = {
                _ConflictItem(self._lock.package[at].name, extra).as_extra for at, extra in reached
            }
            if more <= chosen:
                break
            chosen |= more
        self._check_conflicts(chosen)
        positions = sorted({position for position, _ in reached})
        self._check_current(reached, platform)
        return [self._entry(p) for p in positions if "virtual" not in self._lock.package[p].source]

    def _walk(self, platform: Platform, chosen: set[str]) -> set[tuple[int, str | None]]:
        """Return the position of each package that is needed, alone and with each of its extras."""

        def is_true(text: str | None, also: Iterable[str] = ()) -> bool:
            marker = parse_marker(text, self._path)
            return not marker or holds(settled(marker, {*chosen, *also}), platform, self._path)

        reached: set[tuple[int, str | None]] = set()
        pending = deque(self._first_edges())
        while pending:
            edge = pending.popleft()
            # An edge to an extra that has a conflict asks for that very extra in its marker.
            if not is_true(edge.marker, (_ConflictItem(edge.name, e).as_extra for e in edge.extra)):
                continue
            positions = self._positions_of(edge)
            for position in positions:
                package = self._lock.package[position]
                if len(positions) > 1 and not any(map(is_true, package.resolution_markers or [""])):
                    continue
                for extra in (None, *edge.extra, *edge.extras):
                    if (position, extra) not in reached:
                        reached.add((position, extra))
                        optional = package.optional_dependencies.get(extra or "", ())
                        pending += optional if extra else package.dependencies
        return reached

    def _first_edges(self) -> Iterator[_Edge]:
        manifest = self._lock.manifest
        yield from manifest.requirements
        for root in self._roots:
            yield _Edge(root.name, source=root.source, extra=tuple(self._selection.extras))
        for groups in (manifest.dependency_groups, *(r.dev_dependencies for r in self._roots)):
            for group in self._selection.groups:
                yield from groups.get(group, ())

    def _positions_of(self, edge: _Edge) -> list[int]:
        packages = self._lock.package
        positions = [
            at
            for at in self._positions.get(edge.name, ())
            if edge.version in (None, packages[at].version)
            if edge.source in (None, packages[at].source)
        ]
        if not positions:
            raise UsageError(f"{self._path} needs {edge.name}, and lacks it.", hint=_RELOCK)
        return positions

    def _check_current(self, reached: set[tuple[int, str | None]], platform: Platform) -> None:
        """Refuse a lock if a local project's dependencies have changed since it was written."""
        packages = self._lock.package
        versions = {
            packages[at].name: packages[at].version if "registry" in packages[at].source else None
            for at, _ in reached
        }
        for position in sorted({at for at, _ in reached if packages[at].folder is not None}):
            package = packages[position]
            if not (project := project_at(self._path.parent / (package.folder or ""))):
                continue
            extras = [extra for at, extra in reached if at == position and extra]
            groups = self._selection.groups if package in self._roots else ()
            asked = project.written(Selection.of(extras, groups), platform)
            asked = [entry for entry in asked if entry.project not in self.overridden]
            check_locked(asked, versions, self._path, _RELOCK)
            if problem := next(_changes(project, asked, package.metadata), None):
                raise UsageError(f"{self._path} is out of date: {problem}.", hint=_RELOCK)

    def _check_conflicts(self, chosen: set[str]) -> None:
        for rivals in self._lock.conflicts:
            names = [c.extra or c.group or c.package for c in rivals if c.as_extra in chosen]
            if len(names) > 1:
                raise UsageError(
                    f"{self._path} says that {' and '.join(names)} conflict.", hint="Choose one."
                )

    def _entry(self, position: int) -> Entry:
        package, origin = self._lock.package[position], f"{self._path}: package[{position}]"
        registry = package.source.get("registry", "")
        files = [self._link(package, each) for each in (package.sdist, *package.wheels) if each]
        try:
            hashes = checkable_hashes(package.name, [file.hashes for file in files])
            wanted = self._wanted(package)
        except UsageError as error:
            return make_entry(package.name, error, origin)
        return replace(
            make_entry(package.name, wanted, origin),
            hashes=hashes,
            files=tuple(files) if registry else (),
            index=registry if is_remote(registry) else None,
            is_locked=True,
        )

    def _wanted(self, package: _UvPackage) -> str | Path:
        source = package.source
        if "registry" in source and (package.sdist or package.wheels):
            return f"=={package.version}"
        if "registry" in source:
            raise UsageError(f"{package.name} is locked with no files.", hint=_RELOCK)
        if "git" in source:
            place, _, commit = source["git"].partition("#")
            url, _, query = place.partition("?")
            options = parse_qs(query)
            if commit and options.keys() <= {"subdirectory", "path", "tag", "branch", "rev", "lfs"}:
                subdirectory, file = (options.get(key, [""])[0] for key in ("subdirectory", "path"))
                return git_reference(url, commit, subdirectory, file)
        if "url" in source:
            return archive_reference(source["url"], source.get("subdirectory"))
        if (path := source.get("path", package.folder)) is not None:
            return self._path.parent / path
        raise UsageError(
            f"{package.name} has a kind of source that is not supported.",
            hint="Give it a `path` source, and lock again.",
        )

    def _link(self, package: _UvPackage, file: _UvFile) -> Link:
        # A path is relative to the local registry that holds it.
        folder = self._path.parent / package.source.get("registry", "")
        url = file.url or url_of(folder / (file.path or file.filename or ""))
        return Link(
            href=url,
            filename=filename_of(url),
            hashes=split_hash(file.hash),
            size=file.size,
            upload_time=file.upload_time,
        )
