"""What is packed: a wheelhouse, with the name and version of its application."""

import re
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from builder.errors import UsageError
from builder.platforms import Platform
from builder.records.wheelhouse import Member, Wheelhouse
from builder.settings import Settings
from builder.targets.definition import Target
from builder.wheels.archive import open_wheel


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The flags of `builder pack`. Most are for one or two of the formats."""

    name: str | None = None
    version: str | None = None
    command: str | None = None
    prefix: str | None = None
    revision: str | None = None
    maintainer: str | None = None
    units: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Application:
    name: str
    version: Version
    house: Wheelhouse
    target: Target
    project: Member | None
    """The distribution that the others are there for. A list of requirements may have none."""
    metadata: Message
    """The project's, or else empty."""
    bill: str

    @property
    def platform(self) -> Platform:
        return self.target.platform

    @property
    def own_members(self) -> list[Member]:
        """List the project, and whatever else was built from the user's folders."""
        return [each for each in self.house.members if each is self.project or is_local(each)]

    @property
    def debian_packages(self) -> list[str]:
        """List what it needs of the board."""
        return [f"python{self.platform.python_series}", *self.house.apt_dependencies]


def describe(
    house: Wheelhouse, target: Target, bill: str, choices: Choices, settings: Settings
) -> Application:
    """Find a wheelhouse's application. Raise UsageError, naming the flags, if it has none."""
    project = house.by_name.get(canonicalize_name(choices.name or "")) or _project_of(house)
    name = choices.name or (project and project.name)
    version = choices.version or (project and project.version)
    if not (name and version):
        flags = [flag for flag, value in (("--name", name), ("--version", version)) if not value]
        hint = f"Give {' and '.join(flags)}." + " --name may be one of its packages." * (not name)
        raise UsageError(f"No single project in {house.folder} is the application.", hint=hint)
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,98}[a-z0-9]", name):
        raise UsageError(
            f"{name!r:.100} cannot name a package.",
            hint="Give a --name of two or more lower-case letters and digits, with - or . between.",
        )
    metadata = Message()
    if project:
        filename = project.wheel.filename
        with open_wheel(house.folder / filename, filename, settings) as wheel:
            metadata = wheel.metadata
    return Application(name, _parse_version(version), house, target, project, metadata, bill)


def _project_of(house: Wheelhouse) -> Member | None:
    """Return the one member that nothing requires, among the user's own or else the requested."""
    required = {
        canonicalize_name(Requirement(text).name)
        for member in house.members
        for text in member.requires
        if canonicalize_name(Requirement(text).name) != member.name
    }
    requested = [each for each in house.members if each.name in house.roots] or house.members
    candidates = list(filter(is_local, requested)) or requested
    if len(candidates) > 1:
        candidates = [each for each in candidates if each.name not in required]
    return candidates[0] if len(candidates) == 1 else None


def is_local(member: Member) -> bool:
    """Say whether it was built from a folder or an sdist on this machine."""
    return member.inputs is not None and member.inputs.source.url is None


def _parse_version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        message = f"--version: {text!r:.100} is not a version."
        raise UsageError(message, hint="Write it as Python packages do: 1.2 or 2.0rc1.") from None
