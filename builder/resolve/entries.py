"""What a file of requirements says, whatever its format."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.filenames import parse_requirement
from builder.index.links import Link
from builder.index.locations import default_index
from builder.index.urls import is_local, shown
from builder.platforms import Platform
from builder.resolve.spec import looks_like_path, parse_spec
from builder.settings import Settings

_PATH_EXTRAS_MARKER = re.compile(r"([^;]*?)(\[[\w ,.-]*\])? ?(;.*)?")


@dataclass(frozen=True)
class Selection:
    """Some of a project's extras and dependency groups, by normalised name."""

    extras: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    @classmethod
    def of(cls, extras: Iterable[str] = (), groups: Iterable[str] = ()) -> "Selection":
        return cls(*(frozenset(map(canonicalize_name, names)) for names in (extras, groups)))

    def __or__(self, other: "Selection") -> "Selection":
        return Selection(self.extras | other.extras, self.groups | other.groups)


@dataclass(frozen=True)
class Entry:
    """One requirement, and all that its file says about it."""

    spec: Requirement | Path
    origin: str
    """`FILE:LINE`, or for TOML the file and the key."""
    hashes: tuple[str, ...] = ()
    """Each like `sha256:HEX`. The file must have one of them."""
    marker: Marker | None = None
    """The requirement's own, or the one that follows a path."""
    extras: frozenset[str] = frozenset()
    name: str | None = None
    """The project that a path must hold, where the file says. Normalised."""
    written_marker: Marker | None = None
    """`marker` as the file has it, before its questions about extras and groups were answered."""
    index: str | None = None
    """The only index that the project may come from."""
    requires_python: SpecifierSet | None = None
    problem: UsageError | None = None
    """Why it cannot be had, which matters only where its marker holds."""
    editable: bool = False
    allows_pre: bool = False
    is_locked: bool = False
    """Whether it is from a lock file, which lists its dependencies too."""
    files: tuple[Link, ...] = ()
    """The wheels and the sdist, where a lock file says where they are."""
    is_package: bool | None = None
    """False for a folder that only lists dependencies. Unset, its pyproject.toml decides."""
    build_ties: tuple[str, ...] = ()
    """`NAME=URL` for each of a folder's build requirements that has an index of its own."""

    @property
    def project(self) -> str | None:
        """The normalised name, if it is known without a build."""
        return (
            canonicalize_name(self.spec.name) if isinstance(self.spec, Requirement) else self.name
        )

    @property
    def is_from_an_index(self) -> bool:
        return isinstance(self.spec, Requirement) and not (self.spec.url or self.problem)

    def applies(self, platform: Platform) -> bool:
        return not self.marker or holds(self.marker, platform, self.origin)


@dataclass
class RequirementsFile:
    path: Path
    requirements: list[Entry] = field(default_factory=list)
    constraint_entries: list[Entry] = field(default_factory=list)
    choose: Callable[[Platform], list[Entry]] | None = None
    """Gives the entries in place of `requirements`, where it takes a target to tell them."""
    offered: Selection = Selection()
    with_dependencies: bool = False
    """Whether to list also what folders take from sources of their own."""

    index_url: str | None = None
    extra_index_url: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    package_index: list[str] = field(default_factory=list)
    trusted_host: list[str] = field(default_factory=list)
    no_binary: list[str] = field(default_factory=list)
    only_binary: list[str] = field(default_factory=list)
    prereleases: dict[str, bool] = field(default_factory=dict)
    """What --all-releases and --only-final say, by project or for `:all:`."""
    no_index: bool = False
    pre: bool = False
    prefer_binary: bool = False
    require_hashes: bool = False
    """Set by `--require-hashes` and, as in pip, by any `--hash`."""
    no_require_hashes: bool = False

    requires_python: list[SpecifierSet] = field(default_factory=list)
    """The target's Python must fit one of them, if there are any."""
    environments: list[Marker] = field(default_factory=list)
    _listed: dict[Platform, list[Entry]] = field(default_factory=dict, repr=False)

    @property
    def constraints(self) -> tuple[Requirement, ...]:
        specs = (entry.spec for entry in self.constraint_entries)
        return tuple(spec for spec in specs if isinstance(spec, Requirement))

    def apply(self, settings: Settings, *platforms: Platform) -> Settings:
        """`settings` with the file's index options. As in pip, the file's `--index-url` wins."""
        entries = [entry for platform in platforms for entry in self.for_target(platform)]
        ties = [tie for entry in entries for tie in _ties(entry, settings)] + self.package_index
        pre = {e.project: True for e in entries if e.allows_pre and e.project} | self.prereleases
        return settings.replace(
            index_url=self.index_url or settings.index_url,
            extra_index_url=(*settings.extra_index_url, *self.extra_index_url),
            find_links=(*settings.find_links, *self.find_links),
            package_index=(*ties, *settings.package_index),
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
            from builder.resolve.formats.pyproject import with_local_sources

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


def parse_entry(text: str, base: Path, origin: str) -> Entry:
    """Like `parse_spec`, but extras and a marker may go with a path too."""
    is_path = looks_like_path(text) or (is_local(text) and "#" not in text)
    if is_path and (parts := _PATH_EXTRAS_MARKER.fullmatch(text)):
        path, extras, marker = parts.groups("")
        spec = parse_spec(path, base)
        if isinstance(spec, Requirement):  # a wheel
            return parse_entry(f"{spec.name}{extras} @ {spec.url} {marker}", base, origin)
        text = f"path{extras}{marker}"
    else:
        spec = parse_spec(text, base)
    is_named = not is_path and isinstance(spec, Path) and not is_local(text)
    wish = spec if isinstance(spec, Requirement) else parse_requirement(text)
    if not wish:
        raise UsageError(f"The extras or the marker of {shown(str(spec))} are not valid.")
    name = canonicalize_name(wish.name) if is_named else None
    return Entry(spec, origin, (), wish.marker, frozenset(wish.extras), name)


@contextmanager
def located(origin: str) -> Iterator[None]:
    """Name the file and line in any error."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{origin}: {error.message}", hint=error.hint) from None


def _ties(entry: Entry, settings: Settings) -> Iterator[str]:
    yield from entry.build_ties
    if not (entry.index and entry.is_from_an_index):
        return
    # Someone who names an index for a lock file with URLs has a mirror of the lock's own.
    if not (entry.files and (settings.index_url or entry.index.rstrip("/") == default_index())):
        yield f"{entry.project}={entry.index}"


def _check_python(allowed: Sequence[SpecifierSet], platform: Platform, origin: object) -> None:
    def fits(other: Platform) -> bool:
        return any(each.contains(other.python) for each in allowed)

    if allowed and not fits(platform):
        from builder.targets.definition import all_targets

        names = sorted(target.name for target in all_targets() if fits(target.platform))
        raise UsageError(
            f"{origin} is for Python {' or '.join(map(str, allowed))},"
            f" and the target has {platform.python}.",
            hint=f"Targets whose Python fits: {', '.join(names)}. Choose with --target."
            if names
            else "No target has such a Python.",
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


def holds(marker: Marker, platform: Platform, origin: object) -> bool:
    try:
        return marker.evaluate(platform.markers())
    except (KeyError, ValueError):
        raise UsageError(f"{origin}: the marker {str(marker)!r} cannot be evaluated.") from None
