"""What a file of requirements says, whatever its format."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.filenames import parse_requirement
from builder.index.urls import is_local, shown
from builder.platforms import Platform
from builder.resolve.spec import looks_like_path, parse_spec
from builder.settings import Settings

_PATH_EXTRAS_MARKER = re.compile(r"([^;]*?)(\[[\w ,.-]*\])? ?(;.*)?")


@dataclass(frozen=True)
class Entry:
    spec: Requirement | Path
    origin: str
    """`FILE:LINE`, or for TOML the file and the key."""
    hashes: tuple[str, ...] = ()
    """Each like `sha256:HEX`. The file must have one of them."""
    marker: Marker | None = None
    """The requirement's own, or the one that follows a path."""
    extras: frozenset[str] = frozenset()
    index: str | None = None
    """Where a lock file says that the project comes from."""
    requires_python: SpecifierSet | None = None

    def applies(self, platform: Platform) -> bool:
        return not self.marker or _holds(self.marker, platform, self.origin)


@dataclass
class RequirementsFile:
    path: Path
    requirements: list[Entry] = field(default_factory=list)
    constraint_entries: list[Entry] = field(default_factory=list)

    index_url: str | None = None
    extra_index_url: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    trusted_host: list[str] = field(default_factory=list)
    no_binary: list[str] = field(default_factory=list)
    only_binary: list[str] = field(default_factory=list)
    no_index: bool = False
    pre: bool = False
    prefer_binary: bool = False
    require_hashes: bool = False
    """Set by `--require-hashes` and, as in pip, by any `--hash`."""

    is_lock: bool = False
    unusable: list[tuple[Marker, UsageError]] = field(default_factory=list)
    """A lock's packages that we cannot take, which matters only where their markers hold."""
    requires_python: SpecifierSet | None = None
    environments: list[Marker] = field(default_factory=list)

    @property
    def constraints(self) -> tuple[Requirement, ...]:
        specs = (entry.spec for entry in self.constraint_entries)
        return tuple(spec for spec in specs if isinstance(spec, Requirement))

    def apply(self, settings: Settings, *platforms: Platform) -> Settings:
        """`settings` with the file's index options. As in pip, the file's `--index-url` wins."""
        # Someone who names an index for a lock file has a mirror of the lock's own.
        ties = (
            f"{entry.spec.name}={entry.index}"
            for entry in (() if settings.index_url else self.requirements)
            if entry.index and isinstance(entry.spec, Requirement)
            if any(map(entry.applies, platforms))
        )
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
        )

    def for_target(self, platform: Platform) -> list[Entry]:
        """The requirements whose markers hold. A file that excludes the target is refused."""
        _check_python(self.requires_python, platform, self.path)
        if self.environments and not any(_holds(m, platform, self.path) for m in self.environments):
            raise UsageError(
                f"{self.path} was locked for other environments than the target.",
                lines=[str(marker) for marker in self.environments],
            )
        for marker, error in self.unusable:
            if _holds(marker, platform, self.path):
                raise error
        entries = [entry for entry in self.requirements if entry.applies(platform)]
        for entry in entries:
            _check_python(entry.requires_python, platform, entry.origin)
        if self.is_lock:
            _check_unambiguous(entries)
        return entries

    def hashes(self, platform: Platform) -> dict[str, tuple[str, ...]]:
        """The hashes allowed for each project: those that all its lines with hashes share."""
        allowed: dict[str, tuple[str, ...]] = {}
        for entry in (*self.requirements, *self.constraint_entries):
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
    wish = spec if isinstance(spec, Requirement) else parse_requirement(text)
    if not wish:
        raise UsageError(f"The extras or the marker of {shown(str(spec))} are not valid.")
    return Entry(spec, origin, (), wish.marker, frozenset(wish.extras))


@contextmanager
def located(origin: str) -> Iterator[None]:
    """Name the file and line in any error."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{origin}: {error.message}", hint=error.hint) from None


def _check_python(allowed: SpecifierSet | None, platform: Platform, origin: object) -> None:
    if allowed and not allowed.contains(platform.python):
        raise UsageError(
            f"{origin} is for Python {allowed}, and the target has {platform.python}.",
            hint="Choose another with --target.",
        )


def _check_unambiguous(entries: Iterable[Entry]) -> None:
    seen: set[str | Path] = set()
    for entry in entries:
        name = entry.spec.name if isinstance(entry.spec, Requirement) else entry.spec
        if name in seen:
            raise UsageError(
                f"{entry.origin}: {name} is locked twice for the target.", hint="Lock it anew."
            )
        seen.add(name)


def _holds(marker: Marker, platform: Platform, origin: object) -> bool:
    try:
        return marker.evaluate(platform.markers())
    except (KeyError, ValueError):
        raise UsageError(f"{origin}: the marker {str(marker)!r} cannot be evaluated.") from None
