"""One requirement as a user wrote it, on the command line or in a file."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.filenames import parse_requirement
from builder.index.links import Link
from builder.index.urls import is_local, shown
from builder.platforms import Platform
from builder.resolve.spec import looks_like_path, parse_spec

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
    build_indexes: tuple[str, ...] = ()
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


def holds(marker: Marker, platform: Platform, origin: object) -> bool:
    try:
        return marker.evaluate(platform.markers())
    except (KeyError, ValueError):
        raise UsageError(f"{origin}: the marker {str(marker)!r} cannot be evaluated.") from None
