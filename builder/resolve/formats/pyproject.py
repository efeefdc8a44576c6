"""Requirements from a `pyproject.toml`: the standard tables, with uv's and Poetry's sources."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.urls import shown
from builder.platforms import Platform
from builder.resolve.entries import Entry, Selection, located, parse_entry
from builder.resolve.formats.common import by_normal_name, parse_python
from builder.resolve.formats.contents import FileContents
from builder.resolve.formats.poetry_tables import PoetryTables
from builder.resolve.formats.uv_tables import UvTables
from builder.util.userfiles import read_toml

_EXPORT = "Export the requirements to a requirements.txt or a pylock.toml, and name that."
_MAIN = ("main", "")


def read_pyproject(path: Path, data: Mapping[str, Any], selection: Selection) -> FileContents:
    project = Project(path, data)
    if not ("project" in data or project.poetry.exists or project.offered.groups):
        raise UsageError(f"{path} has no [project] table.", hint=_EXPORT)
    if project.is_dynamic("dependencies"):
        raise UsageError(f"{path}: project.dependencies is dynamic.", hint=_EXPORT)
    if selection.extras and project.is_dynamic("optional-dependencies"):
        raise UsageError(f"{path}: project.optional-dependencies is dynamic.", hint=_EXPORT)
    file = FileContents(
        path,
        project.declared(),
        choose=lambda platform: project.entries(selection, platform),
        offered=project.offered,
        requires_python=project.requires_python(),
    )
    project.uv.configure(file)
    project.poetry.configure(file)
    return file


def with_local_sources(entries: Iterable[Entry], platform: Platform, deps: bool) -> list[Entry]:
    """Check the folders among `entries`. With `deps`, add what they take from their own sources.

    A wheel's metadata only names a dependency, so an index's project would be taken in its place.
    """
    result: list[Entry] = []
    pending = list(entries)
    seen: set[tuple[str, frozenset[str]]] = set()
    for entry in pending:
        if not (project := project_at(entry.spec)):
            result.append(entry)
            continue
        if entry.name and project.name not in (None, entry.name):
            raise UsageError(
                f"{entry.origin}: {entry.spec} holds {project.name}, not {entry.name}.",
                hint="Correct the path or the name.",
            )
        is_package = project.uv.is_package if entry.is_package is None else entry.is_package
        if is_built := is_package or entry.is_locked or not entry.name:
            result.append(replace(entry, build_indexes=project.build_indexes(platform)))
        key = os.path.realpath(str(entry.spec)), entry.extras
        if (deps or not is_built) and not entry.is_locked and key not in seen:
            seen.add(key)
            own = project.entries(Selection.of(entry.extras), platform)
            pending += (
                each
                for each in own
                if each.applies(platform)
                if each.index or not (is_built and each.is_from_an_index)
            )
    return result


def project_at(spec: object) -> "Project | None":
    """Read the pyproject.toml in `spec`, if that is a folder with a sound one."""
    if not isinstance(spec, Path):
        return None
    try:
        data = read_toml(spec / "pyproject.toml")
    except UsageError:
        return None  # An sdist, a project with only a setup.py, or a fault for its build to tell.
    return Project(spec / "pyproject.toml", data)


class Project:
    """What one `pyproject.toml` declares."""

    def __init__(self, path: Path, data: Mapping[str, Any]) -> None:
        self._path = path
        self._project = self._table(data, "project")
        self._extras = by_normal_name(self._table(self._project, "optional-dependencies"))
        self._groups = self._table(data, "dependency-groups")
        self._build_requires = self._table(data, "build-system").get("requires", [])
        self.uv = UvTables(path, data)
        self.poetry = PoetryTables(path, data)
        name = self._project.get("name") or self.poetry.name
        self.name = canonicalize_name(name) if isinstance(name, str) else None
        implied = ["dev"] * bool(self.uv.dev_dependencies) + ["main"] * self.poetry.exists
        self.offered = Selection.of(
            [*self._extras, *self.poetry.extras], [*self._groups, *self.poetry.groups, *implied]
        )

    def is_dynamic(self, key: str) -> bool:
        """Tell whether only the build backend knows the value of a key of [project]."""
        dynamic = self._project.get("dynamic")
        return isinstance(dynamic, list) and key in dynamic and not self.poetry.has_dependencies

    def requires_python(self) -> list[SpecifierSet]:
        standard = parse_python(str(self._project.get("requires-python", "")), self._path)
        return [standard & each for each in self.poetry.requires_python()]

    def declared(self) -> list[Entry]:
        """List the main dependencies as they are written, without their sources."""
        if "dependencies" in self._project or self._extras:
            return self._parsed(self._project.get("dependencies", []), "project.dependencies")
        return list(self.poetry.main(None, frozenset()))

    def entries(self, selection: Selection, platform: Platform) -> list[Entry]:
        """List the chosen dependencies, each with its source. Some may have false markers."""
        return [
            self._with_source(entry, platform, section) if is_standard else entry
            for entry, section, is_standard in self._chosen(selection, platform)
        ]

    def written(self, selection: Selection, platform: Platform) -> list[Entry]:
        """List the chosen dependencies of the standard tables that a target needs, as written."""
        chosen = self._chosen(selection, platform)
        return [
            entry for entry, _, is_standard in chosen if is_standard and entry.applies(platform)
        ]

    def dependency_names(self) -> set[str | None] | None:
        """Return the projects that it or any of its extras needs, unless only a build can tell."""
        keys = ("dependencies", "optional-dependencies")
        if not self._project or self.poetry.has_dependencies or any(map(self.is_dynamic, keys)):
            return None
        extras = (self._standard(("extra", name)) or () for name in self._extras)
        return {entry.project for entries in (self.declared(), *extras) for entry in entries}

    def build_indexes(self, platform: Platform) -> tuple[str, ...]:
        """List as `NAME=URL` the build requirements that have an index as their source."""
        pinned = []
        for text in self._build_requires if self.uv.has_sources else ():
            (entry,) = self._parsed([text], "build-system.requires")
            if not (entry.is_from_an_index and entry.applies(platform)):
                continue
            sourced = self.uv.with_source(entry, platform, _MAIN)
            if sourced.problem or not sourced.is_from_an_index:
                raise UsageError(
                    f"{sourced.origin}: a build requirement can only have an index as its source.",
                    hint=f"Build {entry.project} first, and offer its wheel with --find-links.",
                )
            pinned += [f"{entry.project}={sourced.index}"] if sourced.index else []
        return tuple(pinned)

    def _chosen(
        self, selection: Selection, platform: Platform
    ) -> Iterator[tuple[Entry, tuple[str, str], bool]]:
        """Yield each entry, its section, and whether that is in a standard table or Poetry's."""
        sections = [_MAIN, *(("extra", name) for name in sorted(selection.extras))]
        sections += (("group", name) for name in sorted(selection.groups))
        for section in sections:
            (kind, name), standard = section, self._standard(section)
            found = [(entry, True) for entry in standard or ()]
            if standard is None and kind == "group":
                found += ((entry, False) for entry in self.poetry.group(name, selection.extras))
            elif standard is None:
                found += ((e, False) for e in self.poetry.main(name or None, selection.extras))
            if section == ("group", "dev"):
                older = self._parsed(list(self.uv.dev_dependencies), "tool.uv.dev-dependencies")
                found += ((entry, True) for entry in older)
            for entry, is_standard in found:
                if entry.project and entry.project == self.name:
                    # As in `all = ["app[gui,web]"]`: more of the project's own extras.
                    asked = Selection.of(entry.extras if entry.applies(platform) else ())
                    sections += sorted({("extra", name) for name in asked.extras} - {*sections})
                else:
                    yield entry, section, is_standard

    def _standard(self, section: tuple[str, str]) -> list[Entry] | None:
        """List a section of the standard tables, if they have it."""
        kind, name = section
        if kind == "group" and name in by_normal_name(self._groups):
            return self._parsed(self._group(name), f"dependency-groups.{name}")
        if kind == "extra" and name in self._extras:
            return self._parsed(self._extras[name], f"project.optional-dependencies.{name}")
        if kind == "main" and ("dependencies" in self._project or self._extras):
            return self.declared()
        return None

    def _with_source(self, entry: Entry, platform: Platform, section: tuple[str, str]) -> Entry:
        if not entry.applies(platform):
            return entry
        entry = self.uv.with_source(entry, platform, section)
        return self.poetry.with_source(entry, platform, section)

    def _group(self, name: str) -> list[str]:
        try:
            return list(resolve_dependency_groups(self._groups, name))
        except (ExceptionGroup, ValueError, TypeError, LookupError, RecursionError) as error:
            first = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            problem = shown(str(first).partition("\n")[0])[:200].rstrip(".")
            raise UsageError(f"{self._path}: dependency-groups.{name}: {problem}.") from None

    def _parsed(self, texts: object, key: str) -> list[Entry]:
        if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
            raise UsageError(f"{self._path}: {key} must be a list of strings.")
        entries = []
        for position, text in enumerate(texts):
            with located(origin := f"{self._path}: {key}[{position}]"):
                entries.append(parse_entry(text, self._path.parent, origin))
        return entries

    def _table(self, parent: Mapping[str, Any], key: str) -> dict[str, Any]:
        if not isinstance(table := parent.get(key, {}), dict):
            raise UsageError(f"{self._path}: {key} must be a table.")
        return table
