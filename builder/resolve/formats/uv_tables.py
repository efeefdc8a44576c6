"""`[tool.uv]` in a `pyproject.toml`: sources, indexes and the workspace."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from glob import glob
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.locations import ANY_PROJECT
from builder.platforms import Platform
from builder.resolve.entries import Entry, holds, located, parse_entry
from builder.resolve.formats.common import (
    archive_reference,
    by_normal_name,
    git_reference,
    make_entry,
    parse_marker,
)
from builder.resolve.formats.contents import FileContents
from builder.util.userfiles import convert, read_toml

_USE_THE_LOCK = "Run `uv lock`, and name uv.lock with -r."


class _UvSource(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    index: str | None = None
    path: str | None = None
    url: str | None = None
    git: str | None = None
    workspace: bool | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    lfs: bool = False
    editable: bool = False
    package: bool | None = None
    marker: str | None = None
    extra: str | None = None
    group: str | None = None


class _Index(msgspec.Struct, frozen=True, rename="kebab"):
    url: str
    name: str | None = None
    explicit: bool = False
    default: bool = False
    format: str = "simple"


class _Workspace(msgspec.Struct, frozen=True, rename="kebab"):
    members: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class _Uv(msgspec.Struct, frozen=True, rename="kebab"):
    sources: dict[str, Any] = {}
    index: tuple[_Index, ...] = ()
    workspace: _Workspace | None = None
    package: bool | None = None
    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    dev_dependencies: tuple[str, ...] = ()
    constraint_dependencies: tuple[str, ...] = ()
    build_constraint_dependencies: tuple[str, ...] = ()
    override_dependencies: tuple[Any, ...] = ()
    exclude_dependencies: tuple[Any, ...] = ()


class UvTables:
    """One project's `[tool.uv]`, and through it that of its workspace."""

    def __init__(self, path: Path, data: Mapping[str, Any]) -> None:
        self._path = path
        tool = data.get("tool")
        table = tool.get("uv", {}) if isinstance(tool, dict) else {}
        self._uv = convert(table, _Uv, f"{path}: tool.uv")
        self.dev_dependencies = self._uv.dev_dependencies
        self.is_package = self._uv.package is not False

    @property
    def has_sources(self) -> bool:
        return bool(self._uv.sources or self._root._uv.sources)

    def configure(self, file: FileContents) -> None:
        """Put the workspace's indexes and constraints into `file`."""
        root = self._root
        uv, origin = root._uv, f"{root._path}: tool.uv"
        if uv.override_dependencies or uv.exclude_dependencies:
            key = "override" if uv.override_dependencies else "exclude"
            raise UsageError(f"{origin}.{key}-dependencies is not supported.", hint=_USE_THE_LOCK)
        file.no_index, file.index_url = uv.no_index, uv.index_url
        file.find_links += map(root._place, uv.find_links)
        for owner in dict.fromkeys((self, root)):
            for index in owner._uv.index:
                if index.format == "flat":
                    file.find_links += [] if index.explicit else [owner._place(index.url)]
                elif index.default and index.explicit:
                    message = f"{origin}.index: an explicit default index is not supported."
                    raise UsageError(message, hint=_USE_THE_LOCK)
                elif index.default:
                    file.index_url = owner._place(index.url)
                elif not index.explicit:
                    file.package_index.append(f"{ANY_PROJECT}={owner._place(index.url)}")
        file.package_index += (f"{ANY_PROJECT}={url}" for url in uv.extra_index_url)
        for key, texts, entries in (
            ("constraint", uv.constraint_dependencies, file.constraint_entries),
            ("build-constraint", uv.build_constraint_dependencies, file.build_constraints),
        ):
            for position, text in enumerate(texts):
                with located(place := f"{origin}.{key}-dependencies[{position}]"):
                    entries.append(parse_entry(text, root._path.parent, place))

    def git_revisions(self, name: str) -> set[str]:
        """Return the branch, tag or commit that a project's one source names, if it does."""
        source = by_normal_name(self._uv.sources).get(name)
        named = (
            (source.get(key) for key in ("rev", "tag", "branch"))
            if isinstance(source, dict)
            else ()
        )
        return {value for value in named if isinstance(value, str)}

    def with_source(self, entry: Entry, platform: Platform, section: tuple[str, str]) -> Entry:
        """Send a dependency to its source, if it has one. `section` is like `("extra", "gui")`."""
        name = entry.project or ""
        for owner in (self, self._root):
            if (tables := by_normal_name(owner._uv.sources).get(name)) is None:
                continue
            origin = f"{owner._path}: tool.uv.sources.{name}"
            for table in tables if isinstance(tables, list) else [tables]:
                source = convert(table, _UvSource, origin)
                marker = parse_marker(source.marker, origin)
                limits = [("extra", source.extra), ("group", source.group)]
                if all((kind, canonicalize_name(v)) == section for kind, v in limits if v) and (
                    not marker or holds(marker, platform, origin)
                ):
                    return owner._sourced(entry, source, origin)
            return entry
        if name in self._root._members and entry.is_from_an_index:
            raise UsageError(
                f"{entry.origin}: {name} is a member of the workspace, and has no source.",
                hint=f"Add `{name} = {{ workspace = true }}` to [tool.uv.sources].",
            )
        return entry

    def _sourced(self, entry: Entry, source: _UvSource, origin: str) -> Entry:
        name = entry.project or ""
        wanted: str | Path
        path = None if source.git else source.path  # With `git`, it is a file in the repository.
        kinds = (source.index, path, source.url, source.git, source.workspace or None)
        if sum(kind is not None for kind in kinds) != 1:
            raise UsageError(f"{origin} needs one of index, path, url, git and workspace = true.")
        if source.index is not None:
            return replace(entry, index=self._index_url(source.index, origin))
        if source.git is not None:
            revision = source.rev or source.branch or (source.tag and f"refs/tags/{source.tag}")
            wanted = git_reference(source.git, revision, source.subdirectory, source.path)
        elif source.url is not None:
            wanted = archive_reference(source.url, source.subdirectory)
        elif source.path is not None:
            wanted = self._path.parent / source.path
        elif name in self._root._members:
            wanted = self._root._members[name]
        else:
            raise UsageError(
                f"{origin}: the workspace has no member named {name}.",
                hint="List its folder in `members`, under [tool.uv.workspace].",
            )
        sourced = make_entry(name, wanted, origin, extras=entry.extras, marker=entry.marker)
        return replace(sourced, editable=source.editable, is_package=source.package)

    def _index_url(self, name: str, origin: str) -> str:
        for owner in (self, self._root):
            for index in owner._uv.index:
                if index.name == name and index.format == "flat":
                    raise UsageError(f"{origin}: {name} is a flat index.", hint=_USE_THE_LOCK)
                if index.name == name:
                    return owner._place(index.url)
        raise UsageError(
            f"{origin}: there is no index named {name!r}.", hint="Add it as a [[tool.uv.index]]."
        )

    def _place(self, url: str) -> str:
        return url if ":" in url else str(self._path.parent / url)

    @cached_property
    def _root(self) -> "UvTables":
        """The tables of the workspace that this project belongs to, or else its own."""
        folder = self._path.parent.resolve()
        for parent in () if self._uv.workspace else folder.parents:
            if os.path.isfile(path := parent / "pyproject.toml"):
                above = UvTables(path, read_toml(path))
                return above if folder in (f.resolve() for f in above._folders()) else self
        return self

    @cached_property
    def _members(self) -> dict[str, Path]:
        members: dict[str, Path] = {}
        for folder in self._folders():
            project = read_toml(folder / "pyproject.toml").get("project")
            if isinstance(project, dict):
                members[canonicalize_name(str(project.get("name")))] = folder
        return members

    def _folders(self) -> Iterator[Path]:
        if not (workspace := self._uv.workspace):
            return
        top = self._path.parent
        listed, excluded = (
            {
                top / found
                for pattern in patterns
                if "\0" not in pattern
                for found in glob(pattern, root_dir=top, recursive=True)
            }
            for patterns in (workspace.members, workspace.exclude)
        )
        for folder in (top, *sorted(listed - excluded)):
            if os.path.isfile(folder / "pyproject.toml"):
                yield folder
