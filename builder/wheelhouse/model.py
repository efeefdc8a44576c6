"""What a run over several packages gives, and who is told of it on the way."""

from bisect import insort
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from builder.errors import BuildFailure
from builder.pipeline.outputs import Result
from builder.records.model import BuildWarning, Record, TestRun, Wheel
from builder.targets.definition import Target

VENV_PACKAGE = "python3-venv"
"""What a board needs to install any wheel."""


class Origin(StrEnum):
    BUILT = "built"
    REUSED = "built earlier"
    PUBLISHED = "published"
    FAILED = "failed"


@dataclass(kw_only=True)
class Member:
    """One distribution of a wheelhouse."""

    name: str
    version: str | None
    origin: Origin
    wheel: Wheel | None
    apt_dependencies: tuple[str, ...] = ()
    warnings: list[BuildWarning] = field(default_factory=list)
    record: Record | None = None
    """Nothing for a published wheel."""
    record_file: Path | None = None

    @classmethod
    def of_build(cls, result: Result, *, reused: bool = False) -> "Member":
        record = result.record
        return cls(
            name=record.package,
            version=record.version,
            origin=Origin.FAILED if record.failure else Origin.REUSED if reused else Origin.BUILT,
            wheel=record.wheel,
            apt_dependencies=record.apt_dependencies,
            warnings=list(record.warnings),
            record=record,
            record_file=result.record_file,
        )


@dataclass(frozen=True)
class Tested:
    """How the test command went."""

    run: TestRun
    failure: BuildFailure | None
    log: Path


@dataclass
class Wheelhouse:
    target: Target
    folder: Path
    members: list[Member]
    doubts: list[BuildWarning] = field(default_factory=list)
    """Warnings about the set that no build's record has."""
    lock: Path | None = None
    pins: Path | None = None
    """The lock as a requirements file. Both are written only for a whole run-time tree."""
    debs: Path | None = None
    """The `Packages` index of the folder that --with-debs fills."""
    test: Tested | None = None

    def add(self, member: Member) -> None:
        insort(self.members, member, key=lambda each: each.name)

    @property
    def failed(self) -> list[Member]:
        return [member for member in self.members if not member.wheel]

    @property
    def apt_dependencies(self) -> list[str]:
        members = (member for member in self.members if member.wheel)
        return sorted({name for member in members for name in member.apt_dependencies})
