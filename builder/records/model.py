"""The record of one build. `docs/record.schema.json` is generated from these types."""

from collections.abc import Callable, Iterable
from datetime import datetime
from enum import StrEnum
from functools import reduce
from operator import or_
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform, Word
from builder.records.recipe import PackageName, Recipe, Sha256

SCHEMA = 1

Filename = Annotated[str, Meta(pattern=r"^[^/\x00.][^/\x00]*\Z")]
Stage = Literal["build", "backend", "manylinux"]


class Source(msgspec.Struct, frozen=True, kw_only=True):
    """The sdist. A project folder is packed into one first."""

    filename: Filename
    url: str | None
    sha256: Sha256
    uploaded: datetime | None = None
    commit: str | None = None
    """The commit that was packed, of a git repository or a clean checkout. It is no input."""
    ignored: tuple[str, ...] = ()
    """What a packed folder holds although git ignores it."""
    untracked: tuple[str, ...] = ()
    """What a packed checkout holds that git neither tracks nor ignores."""


class Wheel(msgspec.Struct, frozen=True, kw_only=True):
    filename: Filename
    size: int
    sha256: Sha256
    aliases: tuple[Filename, ...] = ()
    """Other names under which the same bytes were written."""
    tags: tuple[Word, ...] = ()
    """What its WHEEL file lists in place of the backend's tags, where it was renamed."""
    debian_packages: tuple[PackageName, ...] = ()
    """Those whose libraries it carries. The record's own list has their versions."""
    members: dict[str, Sha256] = {}


class BuildRequirement(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    sha256: Sha256
    filename: Filename
    url: str | None
    stage: Stage = "build"
    """`build` if it was there from the start, `backend` if the backend asked for it,
    `manylinux` if it only worked on the finished wheel."""
    record: "Record | None" = None
    """How it was built, where no published wheel fitted."""


class DebianPackage(msgspec.Struct, frozen=True, kw_only=True):
    name: PackageName
    version: str
    architecture: Word
    sha256: Sha256
    size: int
    url: str


class Crate(msgspec.Struct, frozen=True, kw_only=True):
    name: Word
    version: Word
    sha256: Sha256
    url: str = ""

    @property
    def filename(self) -> str:
        return f"{self.name}-{self.version}.crate"


class Verdict(StrEnum):
    """What a check says of a wheel that it does not simply pass."""

    WARNING = "warning"
    """The wheel may be right."""
    BROKEN = "broken"
    UNCHECKED = "unchecked"
    """The check could not be made."""


class BuildWarning(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    message: str
    verdict: Verdict = Verdict.WARNING
    accepted: bool = False
    """Whether `--accept` or a recipe has kept the wheel in spite of this."""
    hint: str = ""
    cause: Cause | None = None
    """Why a check could not be made."""
    lacks: str = ""
    """The module or library that was missing, if another distribution could bring it."""

    @property
    def is_fatal(self) -> bool:
        return self.verdict is not Verdict.WARNING and not self.accepted


class Repair(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    problem: str
    remedy: str
    recipe: Recipe
    kept: bool = True
    """False if it was tried, did not help, and was taken back."""


class Failure(msgspec.Struct, frozen=True, kw_only=True):
    cause: Cause
    message: str
    hint: str = ""
    lines: tuple[str, ...] = ()
    permanent: bool = False
    """Whether no retry will help although the cause is transient, as when a password is wrong."""

    @property
    def exit_status(self) -> int:
        return 1 if self.permanent else self.cause.exit_status

    @classmethod
    def of(cls, error: BuildFailure, shown: Callable[[str], str] = str) -> "Failure":
        return cls(
            cause=error.cause,
            message=shown(error.message),
            hint=shown(error.hint),
            lines=tuple(map(shown, error.lines)),
            permanent=error.permanent,
        )

    def error(self, kind: type[BuildFailure] = BuildFailure) -> BuildFailure:
        return kind(
            self.cause, self.message, hint=self.hint, lines=self.lines, permanent=self.permanent
        )

    def passed_on(self, context: str, kind: type[BuildFailure] = BuildFailure) -> BuildFailure:
        """Return this as the failure of something that needed the build, as `context` explains."""
        return msgspec.structs.replace(self, message=f"{context} {self.message}").error(kind)


class Reproducibility(msgspec.Struct, frozen=True, kw_only=True):
    """How a second build went, under `--verify`."""

    varied: tuple[str, ...]
    """Of `clock`, `job count`, `paths` and `emulation`."""
    reproduced: bool
    sha256: Sha256 | None
    """Of the second wheel, if there was one."""
    members: tuple[str, ...] = ()
    """Those that differ."""
    causes: tuple[str, ...] = ()
    """The likely ones, of `clock`, `job count`, `order`, `randomness` and `emulation`."""


class TestRun(msgspec.Struct, frozen=True, kw_only=True):
    """What --test-command ran with the wheel installed. It is no input."""

    command: str
    requires: tuple[str, ...] = ()
    """As --test-requires gave them."""
    groups: tuple[str, ...] = ()
    """As --test-group gave them."""
    installed: tuple[str, ...] = ()
    """Each distribution that was there, as `NAME==VERSION`."""
    apt: tuple[str, ...] = ()
    boards: tuple[str, ...] = ()
    """Those of --test-on on which it passed."""
    booted_with: tuple[str, ...] = ()
    """The Debian packages of their kernels and of QEMU, as `NAME=VERSION`."""
    status: int
    """The command's exit status, or 1 if it passed a limit or could not be started."""
    lines: tuple[str, ...] = ()
    """The end of its output."""


class Host(msgspec.Struct, frozen=True, kw_only=True):
    """What ran the build. None of it is an input, but see `Record.host_speed_rust`."""

    builder: str
    machine: str
    kernel: str
    engine: str | None = None
    emulator: str | None = None
    jobs: int = 1
    isolated: bool = True
    pinned: bool = True
    tool_packages: tuple[DebianPackage, ...] = ()
    """The Debian packages that the host-speed tools came from."""
    emulated_programs: dict[str, str] = {}
    """Those that the host-speed Python could not serve, each with the reason."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """One build: what was asked, what came of it, and every input."""

    schema: int = SCHEMA
    revision: int = 0
    """Of builder's own part of the build."""
    package: str
    version: str | None
    target: Word
    status: Literal["built", "failed"]
    failure: Failure | None = None
    warnings: tuple[BuildWarning, ...] = ()
    repairs: tuple[Repair, ...] = ()
    apt_dependencies: tuple[str, ...] = ()
    needed_packages: tuple[DebianPackage, ...] = ()
    """`apt_dependencies` as the target had them at the time."""
    reproducibility: Reproducibility | None = None
    host_speed_tools: tuple[str, ...] = ()
    started: datetime
    timings: dict[str, float] = {}
    """Seconds in each phase."""
    peak_memory: int = 0
    """The most resident bytes that the sandbox's processes were seen to hold together."""
    wheel: Wheel | None = None
    test: TestRun | None = None

    inputs_digest: Sha256 | None = None
    source: Source | None = None
    build_requirements: tuple[BuildRequirement, ...] = ()
    recipe: Recipe = Recipe()
    """The recipes, flags and repairs that applied, merged."""
    allow_network: bool = False
    environment: dict[str, str] = {}
    platform: Platform
    crates: tuple[Crate, ...] = ()
    host_speed_rust: bool = False
    """If so, `host.tool_packages` are inputs: rustc's output depends on the machine it runs on."""
    debian_packages: tuple[DebianPackage, ...] = ()

    host: Host

    @property
    def exit_status(self) -> int:
        """What `builder run` exits with. An unreproducible wheel is kept, and gives 1."""
        if self.failure:
            return self.failure.exit_status
        return int(any(each.is_fatal for each in self.warnings))

    def require_wheel(self, context: str, kind: type[BuildFailure] = BuildFailure) -> Wheel:
        """Return the wheel, or raise the failure, for something that needed the build."""
        if self.wheel:
            return self.wheel
        raise (
            self.failure.passed_on(context, kind)
            if self.failure
            else kind(Cause.BAD_WHEEL, context)
        )


def with_repairs(recipe: Recipe, repairs: Iterable[Repair]) -> Recipe:
    """Add to a recipe those repairs that were kept."""
    return reduce(or_, (repair.recipe for repair in repairs if repair.kept), recipe)
