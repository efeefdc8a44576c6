"""`[tool.poetry]` in a `pyproject.toml`: dependencies in Poetry's syntax, groups and sources."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.locations import ANY_PROJECT, MAIN_INDEX
from builder.index.urls import shown
from builder.platforms import Platform
from builder.resolve.entries import Entry
from builder.resolve.formats.common import (
    all_of,
    archive_reference,
    by_normal_name,
    git_reference,
    make_entry,
    parse_marker,
    settled,
)
from builder.resolve.formats.contents import FileContents
from builder.util.userfiles import convert

_USE_THE_LOCK = "Run `poetry lock`, and name poetry.lock with -r."


class Dependency(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """One constraint on a project, in `pyproject.toml` or in `poetry.lock`."""

    version: str = "*"
    extras: tuple[str, ...] = ()
    optional: bool = False
    markers: str | None = None
    python: str | None = None
    platform: str | None = None
    source: str | None = None
    path: str | None = None
    file: str | None = None
    url: str | None = None
    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    develop: bool = False
    allow_prereleases: bool | None = None

    def marker(self, origin: object) -> Marker | None:
        """Join `markers`, `python` and `platform`."""
        ranges = version_ranges(self.python or "*", origin)
        pythons = (" and ".join(map(_python_clause, sorted(map(str, each)))) for each in ranges)
        platforms = re.sub(
            r"([=!]=)?\s*([\w.-]+)",
            lambda m: f"sys_platform {m[1] or '=='} '{m[2]}'",
            self.platform or "",
        )
        texts = (
            self.markers,
            " or ".join(pythons) if all(ranges) else None,
            re.sub(r"\|+", " or ", platforms).replace(",", " and ").strip("*"),
        )
        return all_of(*(parse_marker(text, origin) for text in texts))


class _Group(msgspec.Struct, frozen=True, rename="kebab"):
    dependencies: dict[str, Any] = {}
    include_groups: tuple[str, ...] = ()


class _PoetryIndex(msgspec.Struct, frozen=True, rename="kebab"):
    name: str
    url: str | None = None
    priority: str = "primary"
    secondary: bool = False


class _Poetry(msgspec.Struct, frozen=True, rename="kebab"):
    name: str | None = None
    dependencies: dict[str, Any] = {}
    dev_dependencies: dict[str, Any] = {}
    group: dict[str, _Group] = {}
    extras: dict[str, tuple[str, ...]] = {}
    source: tuple[_PoetryIndex, ...] = ()


def dependencies_in(table: Mapping[str, Any], origin: str) -> Iterator[tuple[str, Dependency, str]]:
    """Yield each constraint of a table of dependencies, with its project and its origin."""
    for name, value in table.items():
        if name == "python":
            continue
        for each in value if isinstance(value, list) else [value]:
            keys = {"version": each} if isinstance(each, str) else each
            yield name, convert(keys, Dependency, f"{origin}.{name}"), f"{origin}.{name}"


def version_ranges(text: str, origin: object) -> list[SpecifierSet]:
    """Translate a constraint such as `^1.2 || ~3.0` into specifiers, of which one must hold."""
    with suppress(ValueError):
        hash(specifier := SpecifierSet("" if text == "*" else text))
        return [specifier]
    from poetry.core.constraints.version import parse_constraint  # slow to import

    try:
        ranges = [str(each) for each in parse_constraint(text).flatten()]
        return [SpecifierSet("" if r == "*" else f"=={r}" if r[0].isdigit() else r) for r in ranges]
    except (ValueError, AssertionError):
        raise UsageError(f"{origin}: {shown(text)[:100]!r} is not a version constraint.") from None


def extra_members(texts: Iterable[str]) -> set[str]:
    """Return the projects that an extra lists, each as `NAME` or `NAME (>=1)`."""
    return {canonicalize_name(re.split(r"[^\w.-]", text)[0]) for text in texts}


def _python_clause(clause: str) -> str:
    version = clause.lstrip("<>=!~")
    operator = clause.removesuffix(version)
    # As in Poetry, `3.11` stands for every 3.11.x.
    variable = "python_version" if re.fullmatch(r"\d+\.\d+", version) else "python_full_version"
    return f"{variable} {operator} '{version}'"


class PoetryTables:
    def __init__(self, path: Path, data: Mapping[str, Any]) -> None:
        self._path = path
        self._origin = f"{path}: tool.poetry"
        tool = data.get("tool")
        table = tool.get("poetry", {}) if isinstance(tool, dict) else {}
        self._poetry = convert(table, _Poetry, self._origin)
        self.exists = bool(table)
        self.has_dependencies = bool(self._poetry.dependencies)
        self.name = self._poetry.name
        self.extras = by_normal_name(self._poetry.extras)
        self.groups = by_normal_name(self._poetry.group)
        if self._poetry.dev_dependencies:
            dev = self.groups.get("dev", _Group())
            merged = self._poetry.dev_dependencies | dev.dependencies
            self.groups["dev"] = _Group(merged, dev.include_groups)

    def requires_python(self) -> list[SpecifierSet]:
        text = str(self._poetry.dependencies.get("python", "*"))
        return python_ranges(text, f"{self._origin}.dependencies.python")

    def configure(self, file: FileContents) -> None:
        """Put the sources into `file`. A supplemental one serves only what the others lack."""
        ranked: dict[str, list[str]] = {"default": [], "primary": [], "supplemental": []}
        for source in self._poetry.source:
            is_last = source.secondary or source.priority == "secondary"
            ranked.get("supplemental" if is_last else source.priority, []).append(self._url(source))
        first, last = ranked["default"] + ranked["primary"], ranked["supplemental"]
        if not (first or any(self._url(each) == MAIN_INDEX for each in self._poetry.source)):
            first = [MAIN_INDEX]
        if last:
            file.package_index += (f"{ANY_PROJECT}={url}" for url in first)
        if self._poetry.source and not (first or last):
            raise UsageError(f"{self._origin}.source: all are explicit.", hint=_USE_THE_LOCK)
        named = [url for url in first + last if url != MAIN_INDEX]
        if MAIN_INDEX not in first + last:
            file.index_url = named.pop(0)
        file.extra_index_url += named

    def main(self, extra: str | None, chosen: frozenset[str]) -> Iterator[Entry]:
        """Yield the main dependencies, or those that an extra adds. `chosen` are all the extras."""
        listed = extra_members(self.extras.get(extra or "", ()))
        for name, dependency, origin in self._main():
            if canonicalize_name(name) in listed if extra else not dependency.optional:
                yield self._entry(name, dependency, origin, chosen)

    def group(self, name: str, chosen: frozenset[str]) -> Iterator[Entry]:
        """Yield a group's dependencies, and those of the groups that it includes."""
        names = [name]
        for each in names:
            included = map(canonicalize_name, self.groups.get(each, _Group()).include_groups)
            names += [other for other in included if other not in names]
            for found in self._of_group(each):
                yield self._entry(*found, chosen)

    def with_source(self, entry: Entry, platform: Platform, section: tuple[str, str]) -> Entry:
        """Send a dependency of a standard table to the source that Poetry's table gives it."""
        kind, group = section
        for name, dependency, origin in self._of_group(group) if kind == "group" else self._main():
            if canonicalize_name(name) != entry.project:
                continue
            chosen = frozenset([group] if kind == "extra" else [])
            with_extras = msgspec.structs.replace(dependency, extras=tuple(entry.extras))
            own = self._entry(name, with_extras, origin, chosen)
            if own.applies(platform) and (own.problem or not own.is_from_an_index):
                return own
            if own.applies(platform):
                return replace(entry, index=own.index, allows_pre=own.allows_pre)
        return entry

    def _main(self) -> Iterator[tuple[str, Dependency, str]]:
        return dependencies_in(self._poetry.dependencies, f"{self._origin}.dependencies")

    def _of_group(self, name: str) -> Iterator[tuple[str, Dependency, str]]:
        table = self.groups.get(name, _Group()).dependencies
        return dependencies_in(table, f"{self._origin}.group.{name}.dependencies")

    def _entry(self, name: str, given: Dependency, origin: str, chosen: frozenset[str]) -> Entry:
        own = given.marker(origin)
        wanted: str | Path | UsageError
        if given.git:
            revision = given.rev or given.branch or (given.tag and f"refs/tags/{given.tag}")
            wanted = git_reference(given.git, revision, given.subdirectory)
        elif given.url:
            wanted = archive_reference(given.url, given.subdirectory)
        elif path := given.path or given.file:
            wanted = self._path.parent / path / (given.subdirectory or "")
        elif len(ranges := version_ranges(given.version, origin)) == 1:
            wanted = str(ranges[0])
        else:
            wanted = UsageError(
                f"{given.version!r} is not one range of versions.", hint=_USE_THE_LOCK
            )
        marker = own and settled(own, chosen)
        entry = make_entry(name, wanted, origin, extras=given.extras, marker=marker)
        return replace(
            entry,
            written_marker=own,
            index=self._source_url(given.source, origin) if given.source else None,
            editable=given.develop,
            allows_pre=bool(given.allow_prereleases),
        )

    def _source_url(self, name: str, origin: str) -> str:
        for source in (*self._poetry.source, _PoetryIndex("pypi")):
            if source.name.lower() == name.lower():
                return self._url(source)
        raise UsageError(
            f"{origin}: there is no source named {name!r}.",
            hint="Add it as a [[tool.poetry.source]].",
        )

    def _url(self, source: _PoetryIndex) -> str:
        if not source.url and source.name.lower() != "pypi":
            raise UsageError(f"{self._origin}.source: {source.name} has no url.")
        return source.url or MAIN_INDEX


def python_ranges(text: str, origin: object) -> list[SpecifierSet]:
    """Translate a constraint on Python, in which `3.11` stands for every 3.11.x."""
    return version_ranges(re.sub(r"^(?:==)?(\d+\.\d+)$", r"\1.*", text.strip()), origin)
