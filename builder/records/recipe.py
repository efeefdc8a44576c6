"""A recipe: all that can be changed about one package's build. Repairs are recipes too."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta

PackageName = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.+-]+\Z")]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Flag = Annotated[str, Meta(pattern=r"^-[\w.,:=+/$-]+\Z")]
Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*\Z")]


class Patch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    text: str


class Download(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    sha256: Sha256
    path: str
    """Where the build finds it: below the source folder, or below `~/`."""


class Recipe(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    apt: tuple[PackageName, ...] = ()
    runtime_apt: tuple[PackageName, ...] = ()
    environment: dict[Variable, Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]] = {}
    config_settings: dict[str, str | tuple[str, ...]] = {}
    build_requires: tuple[str, ...] = ()
    build_constraints: tuple[str, ...] = ()
    build_requires_as_of: Annotated[datetime, Meta(tz=True)] | None = None
    from_debian: tuple[str, ...] = ()
    """Build requirements that a program among `apt` stands in for."""
    rust: bool | None = None
    """Whether the build gets a Rust toolchain. Unset, its source decides."""
    cythonize: tuple[Annotated[str, Meta(pattern=r"^[^-/\x00][^\x00]*\.c(pp)?\Z")], ...] = ()
    """Files to generate again from the `.pyx` beside each."""
    cpuinfo: str | None = None
    """Lines to add to what /proc/cpuinfo says of each core."""
    c_flags: tuple[Flag, ...] = ()
    cxx_flags: tuple[Flag, ...] = ()
    link_flags: tuple[Flag, ...] = ()
    patches: tuple[Patch, ...] = ()
    downloads: tuple[Download, ...] = ()
    fixed_clock: bool | None = None
    """Whether the build's Python and `date` always tell the time as SOURCE_DATE_EPOCH."""
    emulated_assembler: bool | None = None
    """Whether to do without the host's assembler, whose debug line tables can differ."""
    emulate_all: bool | None = None
    """Whether to do without every host-speed tool."""
    subdirectory: Annotated[str, Meta(pattern=r"^[^\x00/][^\x00]*\Z")] | None = None
    """Where the project is, in a source that holds more."""
    manylinux: bool | None = None
    """Whether auditwheel is to put the wheel's libraries inside it."""
    job_variables: tuple[Variable, ...] = ()
    """Variables of the package's own that are to hold the job count, which is not an input."""
    jobs: Annotated[int, Meta(ge=1)] | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None
    memory: Annotated[int, Meta(gt=0)] | None = None

    def __or__(self, other: "Recipe") -> "Recipe":
        """Both recipes. Lists are joined; elsewhere `other` wins."""
        merged: dict[str, Any] = {}
        for name in self.__struct_fields__:
            mine, theirs = getattr(self, name), getattr(other, name)
            if name.endswith("_flags"):  # Their order matters, and so may a repetition.
                merged[name] = mine if {*theirs} <= {*mine} else mine + theirs
            elif isinstance(mine, tuple):
                merged[name] = tuple(dict.fromkeys(mine + theirs))
            elif isinstance(mine, dict):
                merged[name] = mine | theirs
            else:
                merged[name] = mine if theirs is None else theirs
        return Recipe(**merged)
