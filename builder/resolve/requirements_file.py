"""A file named with -r or -c, as it applies to each target."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.addresses import default_index
from builder.platforms import Platform, python_hint
from builder.resolve.entries import Entry, Selection, holds, located
from builder.resolve.formats.contents import FileContents
from builder.resolve.formats.detect import read_contents
from builder.resolve.formats.pip import check_constraint
from builder.resolve.formats.pyproject import with_local_sources
from builder.settings import Settings
from builder.targets.definition import all_platforms
from builder.util.userfiles import read_text

_MAIN_ONLY = Selection()


@dataclass
class RequirementsFile(FileContents):
    with_dependencies: bool = False
    """Whether to list also what folders take from sources of their own."""
    _listed: dict[Platform, list[Entry]] = field(default_factory=dict, repr=False)

    @property
    def constraints(self) -> tuple[Requirement, ...]:
        specs = (entry.spec for entry in self.constraint_entries)
        return tuple(spec for spec in specs if isinstance(spec, Requirement))

    def apply(self, settings: Settings, *platforms: Platform) -> Settings:
        """`settings` with the file's index options. As in pip, the file's `--index-url` wins."""
        entries = [entry for platform in platforms for entry in self.for_target(platform)]
        own_indexes = [each for entry in entries for each in _package_indexes(entry, settings)]
        pre = {e.project: True for e in entries if e.allows_pre and e.project} | self.prereleases
        return settings.replace(
            index_url=self.index_url or settings.index_url,
            extra_index_url=(*settings.extra_index_url, *self.extra_index_url),
            find_links=(*settings.find_links, *self.find_links),
            package_index=(*own_indexes, *self.package_index, *settings.package_index),
            build_constraint=(
                *settings.build_constraint,
                *[self.path] * bool(self.build_constraints),
            ),
            trusted_host=(*settings.trusted_host, *self.trusted_host),
            no_binary=(*settings.no_binary, *self.no_binary),
            only_binary=(*settings.only_binary, *self.only_binary),
            no_index=settings.no_index or self.no_index,
            pre=settings.pre or self.pre,
            all_releases=(*settings.all_releases, *(name for name in pre if pre[name])),
            only_final=(*settings.only_final, *(name for name in pre if not pre[name])),
        )

    def for_target(self, platform: Platform) -> list[Entry]:
        """List the requirements whose markers hold. A file that excludes the target is refused."""
        return [entry for entry in self.listed(platform) if entry.applies(platform)]

    def listed(self, platform: Platform) -> list[Entry]:
        """List the requirements for a target, and then those whose markers are false."""
        if platform not in self._listed:
            self._listed[platform] = self._list(platform)
        return self._listed[platform]

    def _list(self, platform: Platform) -> list[Entry]:
        _check_python(self.requires_python, platform, self.path)
        if self.environments and not any(holds(m, platform, self.path) for m in self.environments):
            raise UsageError(
                f"{self.path} was locked for other environments than the target.",
                lines=[str(marker) for marker in self.environments],
            )
        listed = self.choose(platform) if self.choose else self.requirements
        entries = [entry for entry in listed if entry.applies(platform)]
        if any(isinstance(entry.spec, Path) for entry in entries):
            entries = with_local_sources(entries, platform, self.with_dependencies)
        for entry in entries:
            if entry.problem:
                raise entry.problem
            if entry.requires_python:
                _check_python([entry.requires_python], platform, entry.origin)
        _check_unambiguous(entry for entry in entries if entry.is_locked)
        return entries + [entry for entry in listed if not entry.applies(platform)]

    def hashes(self, platform: Platform) -> dict[str, tuple[str, ...]]:
        """The hashes allowed for each project: those that all its lines with hashes share."""
        allowed: dict[str, tuple[str, ...]] = {}
        listed = self.listed(platform) if self.choose else self.requirements
        for entry in (*listed, *self.constraint_entries):
            if entry.hashes and isinstance(entry.spec, Requirement) and entry.applies(platform):
                name = canonicalize_name(entry.spec.name)
                allowed[name] = tuple(h for h in entry.hashes if h in allowed.get(name, (h,)))
                if not allowed[name]:
                    raise UsageError(
                        f"{entry.origin}: an earlier line has other hashes for {name}."
                    )
        return allowed


def read_requirements(path: Path, selection: Selection = _MAIN_ONLY) -> RequirementsFile:
    """Read a requirements file with those it includes, a pyproject.toml or a lock file."""
    return RequirementsFile(**vars(read_contents(path, selection)))


def read_constraints(paths: Iterable[Path]) -> tuple[Requirement, ...]:
    """Everything that these files list, as constraints."""
    constraints: list[Requirement] = []
    for path in paths:
        file = read_requirements(path)
        if file.choose and not file.requirements and path.suffix.lower() != ".toml":
            raise UsageError(f"{path} cannot be a constraints file.", hint="Name it with -r.")
        for entry in file.requirements:
            with located(entry.origin):
                check_constraint(entry)
        file.constraint_entries += file.requirements
        constraints += file.constraints
    return tuple(constraints)


def read_build_constraints(paths: Iterable[Path]) -> tuple[Requirement, ...]:
    """Read constraints files. Of a uv project or lock, only its build constraints count."""
    constraints: list[Requirement] = []
    for path in paths:
        own = _own_build_constraints(path, read_text(path))
        constraints += own or read_constraints([path])
    return tuple(constraints)


@lru_cache(maxsize=16)
def _own_build_constraints(path: Path, text: str) -> tuple[Requirement, ...]:
    """Cached while the file has this text, since every build asks and a lock is slow to parse."""
    entries = read_requirements(path).build_constraints
    for entry in entries:
        with located(entry.origin):
            check_constraint(entry)
    return RequirementsFile(path, [], entries).constraints


def _package_indexes(entry: Entry, settings: Settings) -> Iterator[str]:
    """Yield as `NAME=URL` the indexes that an entry names."""
    yield from entry.build_indexes
    if not (entry.index and entry.is_from_an_index):
        return
    # Someone who names an index for a lock file with URLs has a mirror of the lock's own.
    if not (entry.files and (settings.index_url or entry.index.rstrip("/") == default_index())):
        yield f"{entry.project}={entry.index}"


def _check_python(allowed: Sequence[SpecifierSet], platform: Platform, origin: object) -> None:
    def fits(python: str) -> bool:
        return any(each.contains(python) for each in allowed)

    if allowed and not fits(platform.python):
        raise UsageError(
            f"{origin} is for Python {' or '.join(map(str, allowed))},"
            f" and the target has {platform.python}.",
            hint=python_hint(platform, all_platforms(), fits),
        )


def _check_unambiguous(entries: Iterable[Entry]) -> None:
    seen: set[str | None] = set()
    for entry in entries:
        name = entry.project
        if name in seen:
            raise UsageError(
                f"{entry.origin}: {name} is locked twice for the target.", hint="Lock it anew."
            )
        seen.add(name)
