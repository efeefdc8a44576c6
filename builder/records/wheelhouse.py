"""A wheelhouse, whether a run has just made it or it was read from its lock."""

import re
from bisect import insort
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import BuildFailure
from builder.platforms import Platform, Word
from builder.records.inputs import Inputs, SourceInput, inputs_of
from builder.records.model import BuildWarning, DebianPackage, Record, TestRun, Wheel
from builder.records.recipe import PackageName, Sha256

VENV_PACKAGE = "python3-venv"
"""What a board needs to install any wheel."""


class NeededPackage(msgspec.Struct, frozen=True, omit_defaults=True):
    """A Debian package that a wheel needs, as far as it is known."""

    name: PackageName
    version: str | None = None
    architecture: Word | None = None
    sha256: Sha256 | None = None
    source: str | None = None
    """Its source package, by which Debian lists vulnerabilities."""

    @classmethod
    def of(cls, name: str, known: DebianPackage | None) -> "NeededPackage":
        if not known:
            return cls(name)
        pool = re.search(r"/pool/.+/([a-z0-9][a-z0-9.+-]+)/[^/]+\Z", unquote(known.url))
        source = pool[1] if pool else None
        return cls(name, known.version, known.architecture, known.sha256, source)


def needs_of(record: Record) -> tuple[NeededPackage, ...]:
    """List the Debian packages that a built wheel needs."""
    known = {each.name: each for each in (*record.debian_packages, *record.needed_packages)}
    return tuple(NeededPackage.of(name, known.get(name)) for name in record.apt_dependencies)


class Origin(StrEnum):
    BUILT = "built"
    REUSED = "built earlier"
    PUBLISHED = "published"


@dataclass(kw_only=True)
class Member:
    """One distribution of a wheelhouse."""

    name: str
    version: str
    origin: Origin
    wheel: Wheel
    needs: tuple[NeededPackage, ...] = ()
    requires: tuple[str, ...] = ()
    """Its requirements that hold on the target."""
    warnings: list[BuildWarning] = field(default_factory=list)
    """About the wheel by itself."""
    tree_warnings: list[BuildWarning] = field(default_factory=list)
    """About the wheel among the others."""
    url: str | None = None
    """Where the wheel was published or, if it was built, its source."""
    path: str | None = None
    """The same, for a file or a project below the working folder."""
    is_local: bool = False
    """Whether it came from this machine. A wheel of an older lock has no `url` either."""
    source: SourceInput | None = None
    inputs: Inputs | None = None
    """Nothing where they are not all pinned, or the lock is an older one."""
    record: Record | None = None
    record_file: Path | None = None

    @classmethod
    def of_build(cls, record: Record, record_file: Path, *, reused: bool = False) -> Self:
        """Describe the wheel of a build that succeeded."""
        if not (record.wheel and record.version):
            raise ValueError(f"The build of {record.package} has no wheel.")
        return cls(
            name=record.package,
            version=record.version,
            origin=Origin.REUSED if reused else Origin.BUILT,
            wheel=record.wheel,
            needs=needs_of(record),
            warnings=list(record.warnings),
            url=record.source.url if record.source else None,
            is_local=not (record.source and record.source.url),
            source=SourceInput.of(record.source) if record.source else None,
            inputs=inputs_of(record),
            record=record,
            record_file=record_file,
        )

    @property
    def is_built(self) -> bool:
        return self.origin is not Origin.PUBLISHED

    @property
    def apt_dependencies(self) -> tuple[str, ...]:
        return tuple(package.name for package in self.needs)


class SystemDistribution(msgspec.Struct, frozen=True):
    """A distribution that the application requires, and gets from a Debian package."""

    name: Word
    version: str
    package: PackageName


@dataclass(frozen=True)
class Tested:
    """How the test command went."""

    run: TestRun
    failure: BuildFailure | None = None
    log: Path | None = None


@dataclass
class Wheelhouse:
    target: str
    folder: Path
    members: list[Member] = field(default_factory=list)
    failures: list[Record] = field(default_factory=list)
    """The projects that could not be had."""
    requested: tuple[str, ...] = ()
    """The requirements that the members were chosen for. An older lock does not have them."""
    own_indexes: bool = False
    """Whether they were looked for in places that the user named."""
    find_links: tuple[str, ...] = ()
    """Those of the places that are below the working folder."""
    system_packages: tuple[NeededPackage, ...] = ()
    """What --system-package names. If there are any, environments see the system's modules."""
    system_distributions: tuple[SystemDistribution, ...] = ()
    platform: Platform | None = None
    lock: Path | None = None
    pins: Path | None = None
    """The lock as a requirements file. Both are written only for a whole run-time tree."""
    debs: Path | None = None
    """The `Packages` index of the folder that --with-debs fills."""
    test: Tested | None = None
    earlier: "Wheelhouse | None" = None
    """What the run that made it started from."""

    def add(self, member: Member) -> None:
        insort(self.members, member, key=lambda each: each.name)

    @property
    def by_name(self) -> dict[str, Member]:
        return {member.name: member for member in self.members}

    @property
    def roots(self) -> set[str]:
        """The projects that were asked for."""
        return {canonicalize_name(Requirement(text).name) for text in self.requested}

    @property
    def needs(self) -> list[NeededPackage]:
        return [*self.system_packages, *(each for member in self.members for each in member.needs)]

    @property
    def apt_dependencies(self) -> list[str]:
        return sorted({package.name for package in self.needs})

    @property
    def sees_system(self) -> bool:
        return bool(self.system_packages)

    @property
    def has_failed(self) -> bool:
        """Whether a project could not be had, or the test command failed."""
        return bool(self.failures or (self.test and self.test.run.status))
